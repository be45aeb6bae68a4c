import json
from contextlib import suppress

import pytest

from osm_pipeline.alerts.alert import Alert
from osm_pipeline.alerts.bodies import format_of
from osm_pipeline.alerts.webhook import post
from osm_pipeline.errors import TryLater

OSM_TEXT = "<!channel> @everyone [a](b) ```` *c* & "
RUN = "http://127.0.0.1:3000/runs/1"


@pytest.fixture
def hook(town, hook):
    town.configure(hook.setting)
    return hook


def alert(name, text="Text"):
    return Alert(name, "failed_check", text, "1", RUN)


def posted(hook):
    return [each["incident"] for each in hook.posts]


def test_a_refused_alert_blocks_no_other_and_is_sent_again_when_the_settings_change(town, hook):
    hook.answers = [400]
    with pytest.raises(TryLater, match=r"answered 400(?s:.*)alerts\.format"):
        post(town.home, [alert("a"), alert("b")])
    assert post(town.home, [alert("a"), alert("c")]) == 1
    assert (posted(hook), hook.count) == (["b", "c"], 3)
    town.configure(hook.setting + 'alerts.format = "discord"')
    assert post(town.home, []) == 1
    assert "Text" in hook.posts[-1]["content"]


@pytest.mark.parametrize(("status", "order"), [(500, ["b", "a"]), (503, ["a", "b"]), (429, [])])
def test_other_failures_are_tried_again_but_not_before_a_retry_after(town, hook, status, order):
    hook.answers = [status]
    for _ in range(2):
        with suppress(TryLater):
            post(town.home, [alert("a"), alert("b")])
    assert (posted(hook), hook.count) == (order, len(order) + 1)


def test_the_first_releases_outbox_and_body_are_kept(town, hook):
    waiting = {"incident": "b", "kind": "run_failure", "text": OSM_TEXT, "run_id": None, "url": None}
    (town.home.path / "alerts.json").write_text(json.dumps({"waiting": [waiting], "sent": ["a"]}))
    post(town.home, [alert("a")])
    assert hook.posts == [waiting]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("hooks.slack.com/services/x", "slack"),
        ("hooks.slack.com/triggers/T1/2/x", "json"),
        ("discord.com/api/webhooks/1/x/slack", "slack"),
        ("canary.discordapp.com/api/v10/webhooks/1/x?thread_id=2", "discord"),
        ("Firm.webhook.office.com/webhookb2/x", "teams"),
        ("prod-1.westeurope.logic.azure.com:443/workflows/x", "teams"),
        ("a.b.environment.api.powerplatform.com/powerautomate/x", "teams"),
        ("notdiscord.com/hook?from=hooks.slack.com/services/x", "json"),
    ],
)
def test_the_address_gives_the_format(address, expected):
    assert format_of(f"https://{address}") == expected


@pytest.mark.parametrize("more", ["", "&`🍵" * 9000], ids=["short", "long"])
def test_chat_services_get_text_that_fits_and_is_no_markup(town, hook, more):
    for path in ("services/T1/B2/x", "api/webhooks/1/x", "webhookb2/x"):
        town.configure(hook.setting.replace("secret", path))
        post(town.home, [alert(path, OSM_TEXT + more)])
    slack, discord, teams = hook.posts

    assert slack["text"].startswith("&lt;!channel&gt; @\u200beveryone [a](b)") and slack["mrkdwn"] is False
    assert len(slack["text"]) <= 3000 and slack["text"].endswith(RUN)

    before, quoted, after = discord["content"].split("```")
    assert (before, after) == ("", f"\n{RUN}") and "@everyone [a](b)" in quoted
    assert discord["allowed_mentions"] == {"parse": []}
    assert len(discord["content"].encode("utf-16-le")) <= 2 * 2000

    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["content"]["type"]) == ("message", "AdaptiveCard")
    (run,) = attachment["content"]["body"][0]["inlines"]
    assert run["type"] == "TextRun" and run["text"].startswith(OSM_TEXT)
    assert len(json.dumps(teams)) < 25_000
