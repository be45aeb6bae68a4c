"""/healthz and /metrics, from `serve` beside a writer and from `update --follow`."""

import re
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import requests
import yaml

from osm_pipeline.errors import FeedUnreachable
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import writing
from osm_pipeline_tests import needs
from osm_pipeline_tests.command import run, start, wait_until
from osm_pipeline_tests.feed_server import ALWAYS, Fault, serve
from osm_pipeline_tests.town import announce, day, load
from osm_pipeline_tests.web.scraping import samples_in, stage_counts
from osm_pipeline_tests.web.serving import client_for, text_of

RULES = Path(__file__).parents[2] / "examples" / "prometheus" / "alert_rules.yaml"
PLAIN = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false\n"
CHECK = """
[products.nameless]
sql = "SELECT feature_key, 'no name' AS detail FROM fact_feature WHERE name IS NULL"
check = true
"""


def shop(number, tags=""):
    return f"n{number} v1 uAnnabel Tshop=tea{tags} x0 y0"


def promtool(*arguments, **options):
    done = subprocess.run([needs.program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_metrics_follow_a_separate_writer(town):
    town.configure(PLAIN + CHECK)
    client, pipeline = client_for(town.home), town.pipeline

    def scrape():
        return samples_in(client.get("/metrics"))

    assert (client.get("/healthz").status_code, scrape()["loaded"]) == (200, 0)
    town.load(shop(1))
    now = scrape()
    assert (now["loaded"], now["sequence"], now["product_lag_change_sets", "nameless"]) == (1, 0, 1)
    assert "lag_sequences" not in now  # nobody has asked the feed yet

    for lines in ([shop(2)], [shop(3), "n2 v2 Tshop=tea,name=Two x0 y0"], [], [], []):
        town.announce(*lines)
    pipeline.update(until=2)
    pipeline.hold(sequence=4)
    now = scrape()
    assert [now[name] for name in ("sequence", "published_sequence", "feed_sequence")] == [2, 2, 5]
    assert (now["lag_sequences"], now["lag_seconds"], now["holds"], now["features"]) == (3, 3 * 86400, 1, 3)
    assert now["source_timestamp_seconds"] == day(2).timestamp()
    statuses = {key[2]: value for key, value in now.items() if key[:2] == ("findings", "nameless")}
    assert statuses == {"open": 1, "new": 1, "unknown": 0, "mended": 1, "dismissed": 0}
    # The check is refreshed before each diff too.
    assert stage_counts(now) == {"fetch": 2, "parse": 2, "apply": 2, "nameless": 3, "publish": 1}
    (logged,) = town.rows("SELECT sum(seconds) FROM refresh_log WHERE product = 'nameless'")[0]
    assert now["stage_duration_seconds_sum", "nameless", "refresh"] == pytest.approx(logged)

    town.pipeline.update(until=2)
    assert scrape() == now
    town.pipeline.update(until=3, no_refresh=True, no_publish=True)
    now = scrape()
    assert (now["product_lag_change_sets", "nameless"], now["unpublished_change_sets"]) == (1, 1)
    assert (stage_counts(now)["apply"], stage_counts(now)["publish"]) == (3, 1)

    town.configure("no such setting")
    assert (scrape()["fault", "settings"], scrape()["sequence"], client.get("/healthz").text) == (
        1,
        3,
        "ok\n",
    )


def test_damage_fails_the_probe_and_a_restore_sets_no_counter_back(town):
    town.configure(PLAIN)
    town.load(shop(1))
    backup, client = town.pipeline.backup(town.folder / "saved").path, client_for(town.home)
    town.apply(shop(2))
    town.home.store_file.write_bytes(b"x" * 100_000)
    run(town.home, "refresh", code=3)
    probe, before = client.get("/healthz"), samples_in(client.get("/metrics"))
    assert probe.status_code == 503 and "damaged" in probe.text
    assert (before["healthy"], before["fault", "damage"], stage_counts(before)["apply"]) == (0, 1, 1)

    run(town.home, "restore", backup, "--force")
    now = samples_in(client.get("/metrics"))
    assert (client.get("/healthz").status_code, now["sequence"], now["lag_sequences"]) == (200, 0, 1)
    assert all(now[key] >= value for key, value in before.items() if key[0].startswith("stage_"))

    for file in town.home.cache.glob("metrics/*"):
        file.write_bytes(b'{"\xff')
    town.pipeline.update()
    assert stage_counts(samples_in(client.get("/metrics")))["apply"] == 1


def test_a_scrape_disturbs_nobody_and_gives_nothing_away(town, monkeypatch):
    town.configure(PLAIN + "feed.retries = 0\n" + CHECK)
    announce(town.feed, 0, [])
    client, opened, real_open = client_for(town.home), [], Database.open
    with serve(town.feed) as feed:
        load(town.home, town.extract(shop(1)), feed=feed.url.replace("//", "//someone:hush@"))
        town.announce(shop(2))
        town.pipeline.update()
        feed.fail("state.txt", Fault(status=500), times=ALWAYS)
        with pytest.raises(FeedUnreachable):
            town.pipeline.update()
        asked = len(feed.requests)
        monkeypatch.setattr(
            Database, "open", lambda path, **how: opened.append(path) or real_open(path, **how)
        )
        with writing(town.home):
            answers = [client.get(path) for path in ("/metrics", "/metrics", "/healthz")]
        assert (len(feed.requests), opened) == (asked, [town.home.published_file])
    assert (samples_in(answers[1])["feed_up"], answers[2].status_code) == (0, 200)
    assert not re.search(f"hush|someone|Annabel|127.0.0.1|{town.home.path}", answers[1].text)
    promtool("check", "metrics", input=answers[1].text)
    newer = client.get("/metrics", headers={"accept": "application/openmetrics-text; version=1.0.0"})
    assert newer.text.endswith("# EOF\n")


def test_a_case_and_a_failed_product_show_and_leave_the_probe_alone(town):
    watch = '{name = "tea", tags = {shop = ["tea"]}, changes = ["deleted"], action = "quarantine"}'
    town.configure(
        f"{PLAIN}guards.watch = [{watch}]\nproducts.bad.sql = 'SELECT name::INT FROM fact_feature'"
    )
    town.load(shop(1, ",name=One"))
    town.announce("n1 v2 dD")
    town.pipeline.update()
    client = client_for(town.home)
    now = samples_in(client.get("/metrics"))
    assert (now["open_cases"], now["product_failed", "bad"], now["product_lag_change_sets", "bad"]) == (
        1,
        1,
        2,
    )
    assert "bad" not in stage_counts(now) and client.get("/healthz").status_code == 200


@pytest.mark.slow
def test_promtool_accepts_the_rules_and_each_has_a_case():
    cases = Path(__file__).with_name("alert_cases.yaml")
    promtool("check", "rules", RULES)
    promtool("test", "rules", cases)
    checks = [each for test in yaml.safe_load(cases.read_text())["tests"] for each in test["alert_rule_test"]]
    outcomes = Counter({(each["alertname"], "exp_alerts" in each) for each in checks})
    names = re.findall(r"alert: (\w+)", RULES.read_text())
    assert outcomes == Counter((name, fires) for name in names for fires in (True, False))


def test_update_refuses_a_port_without_follow_and_a_taken_one(town):
    assert "need --follow" in run(town.home, "update", "--port", 0, code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(town.home, "update", "--follow", "--port", taken.getsockname()[1], code=2)
    assert "another program is using it" in result.stderr


@pytest.mark.slow
def test_a_follower_offers_all_that_the_rules_name_through_an_outage_and_a_hold(town):
    town.configure(PLAIN + "feed = {retries = 0, poll_seconds = 0.2}\n" + CHECK)
    announce(town.feed, 0, [])
    with serve(town.feed) as feed:
        load(town.home, town.extract(shop(1)), feed=feed.url)
        with start(town.home, "update", "--follow", "--host", "127.0.0.2", "--port", 0) as follower:
            url = re.search(r"http://127\.0\.0\.2:\d+", follower.stdout.readline())[0]

            def get(path, **headers):
                return requests.get(url + path, headers=headers, timeout=120)

            def wait_for(**wanted):
                wait_until(lambda: wanted.items() <= samples_in(get("/metrics")).items())

            town.announce(shop(2))
            wait_for(published_sequence=1, lag_sequences=0, feed_up=1)
            named = set(re.findall(r"osm_pipeline_(\w+)", RULES.read_text()))
            wait_until(lambda: "poll_timestamp_seconds" in samples_in(get("/metrics")))
            assert named <= {key if isinstance(key, str) else key[0] for key in samples_in(get("/metrics"))}

            feed.fail("state.txt", Fault(status=500), times=ALWAYS)
            wait_for(feed_up=0)
            assert get("/healthz").status_code == 200
            run(town.home, "hold")
            town.announce(shop(3))
            town.announce(shop(4))
            feed.heal()
            wait_for(sequence=1, holds=1, lag_sequences=2, lag_seconds=2 * 86400, feed_up=1)
            run(town.home, "resume")
            wait_for(published_sequence=3, holds=0, lag_sequences=0)
            assert stage_counts(samples_in(get("/metrics")))["apply"] == 3
            assert (get("/").status_code, get("/metrics", host="other.example").status_code) == (404, 400)

            follower.terminate()
            assert follower.wait(120) == 0 and follower.stdout.read().endswith("Stopped.\n")


def test_visitors_cannot_make_it_ask_the_feed_again_and_again(town, monkeypatch):
    monkeypatch.setattr("osm_pipeline.web.health._ASK_EVERY_SECONDS", 10**12)
    town.configure(PLAIN)
    announce(town.feed, 0, [])
    with serve(town.feed) as feed:
        town.pipeline.load(town.extract(shop(1)), feed=feed.url)
        client, before = client_for(town.home), feed.count("state.txt")
        assert all("0 behind" in text_of(client.get("/health")) for _ in range(3))
        assert feed.count("state.txt") == before + 1
