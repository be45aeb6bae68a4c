"""`alerts.events`: what the store has come to hold is posted once, whatever happens in between."""

import json

import pytest

from osm_pipeline import Pipeline
from osm_pipeline.lineage.change_sets import ChangeSet
from osm_pipeline_tests.alerts.conftest import NO_PRODUCTS, taken
from osm_pipeline_tests.stewardship.traces import NAME, SECRET, dump, traces

MAP = "https://osm.example/map"
GUARDS = f"""
public_url.map = "{MAP}"
guards.watch = [
    {{name = "shops", tags = {{shop = "*"}}, action = "alert"}},
    {{name = "roads", tags = {{highway = "*"}}, action = "quarantine"}},
]
"""
EVENTS = 'alerts.events = ["cases", "watches"]\n'


def shop(version, name, more=""):
    return f"n1 v{version} {more} x1 y1 Tshop=tea,name={name}"


@pytest.fixture
def configure(town, hook):
    town.configure(NO_PRODUCTS)
    town.load(shop(1, "Tea"), "n2 v1 x2 y2", "n3 v1 x2.001 y2", "w1 v1 Thighway=path,name=Walk Nn2,n3")
    return lambda more=EVENTS: town.configure(NO_PRODUCTS + hook.setting + more + GUARDS)


def news(hook):
    return [each for each in taken(hook) if each["kind"] != "failed_check"]


def names(posts):
    return [(event["old"]["name"], event["new"]["name"]) for post in posts for event in post["events"]]


def test_cases_and_watched_changes_come_with_their_values_but_not_from_before(town, hook, configure):
    configure("")
    town.apply(shop(2, "Chai"))
    configure()
    town.apply(shop(3, "Mate", "c7 uAnna"), "n3 v2 x2.5 y2", "w1 v2 Thighway=path,name=Run Nn2,n3")
    town.pipeline.update()
    cases, watches = news(hook)

    (watched,) = watches["events"]
    assert (watches["kind"], watches["total"], watches["left_out"]) == ("watches", 1, 0)
    assert watches["url"] == watched["url"] == f"{MAP}/features/node/1"
    assert watches["text"].endswith('node/1 "Chai": name: Chai -> Mate (shops), by Anna')
    assert (watched["action"], watched["sequence"], watched["osm_changesets"]) == ("modified", 2, [7])
    assert [watched[side]["tags"] for side in ("old", "new")] == [
        {"name": name, "shop": "tea"} for name in ("Chai", "Mate")
    ]
    (case,) = cases["events"]
    assert (case["feature"], case["guard"], cases["url"]) == ("way/1", "roads", f"{MAP}/quarantine/1")
    assert names([cases]) == [("Walk", "Run")]
    assert case["nodes"] == [{"node": "node/3", "old": [2.001, 2], "new": [2.5, 2]}]

    town.apply_file(town.file(".osc", "n1 v4 dD"))  # a command other than `update`
    ((deleted,),) = (each["events"] for each in news(hook))
    assert (deleted["action"], deleted["old"]["name"], deleted["new"]) == ("deleted", "Mate", None)


def test_a_finding_comes_with_its_edit_but_not_from_a_first_build(town, hook, configure):
    check = "SELECT feature_key, 'It has no name.' AS detail FROM fact_feature WHERE name IS NULL"
    configure('alerts.events = ["findings"]\n')
    town.apply("n5 v1 x5 y5 Tshop=tea")
    configure(f'alerts.events = ["findings"]\nproducts.nameless = {{check = true, sql = "{check}"}}\n')
    town.pipeline.refresh()
    assert len(town.pipeline.findings()) == 1 and news(hook) == []

    town.announce("n1 v2 c7 uAnna x1 y1 Tshop=tea")
    town.announce(shop(3, "Chai"))
    for _ in range(2):
        town.pipeline.update()
    (post,) = news(hook)
    (found,) = post["events"]
    assert post["text"].endswith("It has no name. (nameless, already mended), by Anna")
    assert (post["kind"], post["url"], found["sequence"]) == ("findings", f"{MAP}/findings/2", 2)
    assert names([post]) == [("Tea", None)] and found["cause"]["old"] == found["old"]
    assert found["cause"]["revert"] == {"osm_changeset": 7}


@pytest.mark.slow
def test_nothing_is_lost_to_a_kill_an_outage_or_a_restore(town, hook, configure, monkeypatch):
    def die(event):
        if isinstance(event, ChangeSet):
            raise KeyboardInterrupt

    configure()
    backup = town.pipeline.backup(town.folder / "backup").path
    town.announce(shop(2, "2"))
    with pytest.raises(KeyboardInterrupt):
        Pipeline(town.home.path, on_event=die).update()
    assert not hook.posts
    town.pipeline.update()
    assert names(news(hook)) == [("Tea", "2")]

    monkeypatch.setattr("osm_pipeline.alerts.collect._MOST_WAITING", 2)
    hook.status = 503
    for version in 3, 4, 5:
        town.apply(shop(version, version))
    hook.status = 200
    town.pipeline.update()
    posts = news(hook)
    assert names(posts) == [("2", "3"), ("3", "4"), ("4", "5")] and len(posts) == 2

    town.pipeline.restore(backup, force=True)
    assert news(hook) == []
    town.pipeline.update(until=1)
    assert names(news(hook)) == [("Tea", "2")]


@pytest.mark.slow
def test_a_reload_is_told_even_as_the_first_write_with_a_webhook(town, hook, configure):
    configure()
    town.load(shop(2, "Chai"), "n2 v1 x2 y2", "n3 v1 x2.001 y2", "w1 v1 Thighway=path,name=Walk Nn2,n3")
    assert names(news(hook)) == [("Tea", "Chai")]


@pytest.mark.slow
def test_a_large_change_gives_one_bounded_body_that_counts_the_rest(town, hook, configure):
    configure()
    tags = ",".join(f"note{number}={'é' * 200}" for number in range(5))
    town.apply(*(f"n{id} v1 x1 y1 Tshop=tea,name=A%0a%B,{tags}" for id in range(10, 160)))
    (post,) = news(hook)
    assert 10 < len(post["events"]) == 150 - post["left_out"] and len(json.dumps(post)) < 100_000
    heading, *lines, rest = post["text"].splitlines()
    assert (heading, len(lines), rest) == ("osm-pipeline: 150 watched changes:", 5, "and 145 more.")

    configure(EVENTS + 'alerts.format = "slack"\n')
    town.apply(shop(2, "<!channel>"))
    assert hook.posts[-1]["text"].endswith(f"Tea -&gt; &lt;!channel&gt; (shops)\n{MAP}/features/node/1")


@pytest.mark.slow
def test_removals_reach_what_waits_and_pruning_comes_after_the_telling(town, hook, configure):
    configure(EVENTS + 'products.numbered.sql = "SELECT name::INT AS n FROM fact_feature WHERE osm_id = 9"\n')
    hook.status = 503
    town.pipeline.changesets(dump(town, (7, NAME, f"{NAME} was here")))
    for version, name in (1, SECRET), (2, "9"):
        town.announce(f"n9 v{version} c7 u{NAME} x1 y1 Tshop=tea,name={name}")
        town.pipeline.update()
    town.pipeline.hold(note=f"Because of {NAME}")
    with pytest.raises(Exception, match="on hold"):
        town.pipeline.update()
    town.pipeline.resume()
    assert traces(town.home, NAME) & traces(town.home, SECRET) >= {"alerts.json"}
    town.pipeline.forget(mapper=NAME, actor="steward")
    assert not traces(town.home, NAME)
    town.pipeline.redact("node/9", version=1, actor="steward")
    assert not traces(town.home, SECRET)

    hook.status = 200
    town.pipeline.update()
    assert "osm-pipeline: The product numbered failed: [redacted]" in [each["text"] for each in hook.posts]
    created, renamed = (each["events"][0] for each in news(hook))
    assert (created["new"]["content"], renamed["new"]["name"], renamed["mappers"]) == ("redacted", "9", [])

    configure(EVENTS + "history.keep_days = 0\n")
    town.announce(shop(2, "Chai"))
    town.pipeline.update()
    assert names(news(hook)) == [("Tea", "Chai")]
    assert town.rows("FROM internal.watched_change") == []
