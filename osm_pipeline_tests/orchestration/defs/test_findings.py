import pytest
import yaml

from osm_pipeline_tests.hook_server import webhook
from osm_pipeline_tests.orchestration.conftest import NO_PRODUCTS, failure_of, observed, shop
from osm_pipeline_tests.stewardship.traces import dump

pytestmark = pytest.mark.slow

SETTINGS = """
public_url.map = "https://osm.example"
sensor.catch_up_after = 1
alerts.events = ["findings"]
products.nameless.check = true
products.nameless.sql = "SELECT feature_key, 'No *name*' AS detail FROM fact_feature WHERE name IS NULL"
"""


def test_findings_are_shown_with_their_own_sequence_posted_listed_reverted_and_dismissed(town, start):
    with webhook() as hook:
        steward = start(NO_PRODUCTS + hook.setting + SETTINGS, [shop(1), shop(2), shop(3)])
        town.pipeline.changesets(dump(town, (7, "Anna", "[a](b) | c")))
        town.announce("n1 v2 x1.001 y1 Tshop=bakery")
        town.announce(shop(1, version=3), "n2 v2 c7 uAnna x1.002 y1 Tshop=bakery")
        town.announce("n3 v2 x1.003 y1 Tshop=bakery")
        assert steward.tick().success and not hook.posts
        for _ in range(2):
            steward.skip("check_alert_sensor")
    assert sorted(each["finding"] for post in hook.posts for each in post["events"]) == [1, 2, 3]

    shown = [steward.metadata("nameless", sequence) for sequence in (1, 2, 3)]
    assert [(each["came"], each["went"], each["change_sets"]) for each in shown] == [
        (1, 0, "2"),
        (1, 1, "3"),
        (1, 0, "4"),
    ]
    assert not any("redone" in each["why"] for each in shown)
    assert "node/2" in shown[1]["findings"] and "node/3" not in shown[1]["findings"]

    def listed(**config):
        return observed(steward.launch("findings_job", "findings", **config))

    table = listed(kind=["nameless"], status=["new"], since="2024-01-03", until="2024-01-03")["findings"]
    (row,) = table.splitlines()[2:]
    assert row.startswith("| [2](https://osm.example/findings/2) | new |") and "1.00000, 1.00200" in row
    assert "by Anna" in row and "[a]" not in row and "*name*" not in row and row.count("|") == 11
    assert row.endswith("revert_job with `osm_changeset: 7` |")

    assert steward.launch("dismiss_job", "dismiss", findings=[2], actor="steward", note="Unsigned").success
    assert "dismissed by steward: Unsigned" in listed(status=["dismissed"])["findings"]
    again = steward.launch("dismiss_job", "dismiss", findings=[2], actor="steward")
    assert "findings_job lists them" in failure_of(again).description

    advice = yaml.safe_load("\n".join(listed(status=["new"])["findings"].split("`")[1::2]))
    assert steward.launch("revert_job", "revert", **advice, actor="steward").success
    assert steward.metadata("nameless")["went"] == 1
    assert {name: value for name, value in listed().items() if name != "findings"} == {
        "outcome": "That is 3 findings.",
        "mended": 2,
        "dismissed": 1,
    }
