"""An alert as each kind of webhook wants it. Anyone can edit OSM, so its text must never act as markup."""

import html
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from osm_pipeline.alerts.alert import Alert
from osm_pipeline.config.service import AlertFormat

Body = dict[str, Any]

_LONGEST_TEXT = 2000  # Discord's limit, and well within Slack's and Teams'
_ZERO_WIDTH_SPACE = "\u200b"
_SUPPRESS_EMBEDS = 4
# Patterns for the host followed by the path. A service's own path is enough, as it may be behind a relay.
_ADDRESSES: list[tuple[AlertFormat, str]] = [
    ("slack", r"hooks\.slack(-gov)?\.com/services/.*|[^/]*/services/T\w+/B\w+/\w+/?"),
    ("slack", r"[^/]*/api(/v\d+)?/webhooks/\d+/[^/]+/slack/?"),  # Discord's imitation of Slack
    ("discord", r"([^/]*\.)?discord(app)?\.com/.*|[^/]*/api(/v\d+)?/webhooks/\d+/[^/]+/?"),
    ("teams", r"([^/]*\.webhook|outlook)\.office(365)?\.(com|us)/.*|[^/]*/webhookb2/.*"),
    ("teams", r"[^/]*\.(logic\.azure|api\.powerplatform)\.(com|us)/.*|.*/workflows/\w+/triggers/manual/.*"),
]


def format_of(webhook: str) -> AlertFormat:
    try:
        parts = urlsplit(webhook)
    except ValueError:
        return "json"  # Posting to it will report the fault.
    address = f"{parts.hostname}{parts.path}"
    return next((name for name, pattern in _ADDRESSES if re.fullmatch(pattern, address)), "json")


def body_of(alert: Alert, alert_format: AlertFormat) -> Body:
    builders: dict[AlertFormat, Callable[[Alert], Body]] = {
        "json": _json,
        "slack": _slack,
        "discord": _discord,
        "teams": _teams,
    }
    return builders[alert_format](alert)


def _json(alert: Alert) -> Body:
    body = {name: getattr(alert, name) for name in ("incident", "kind", "text", "run_id", "url")}
    if news := alert.news:
        body |= {"total": news.total, "left_out": news.total - len(news.events), "events": news.events}
    return body


def _slack(alert: Alert) -> Body:
    def shown(text: str) -> str:
        # Slack's own mentions need angle brackets, but services that imitate it act on the bare word.
        text = re.sub(r"@(?=everyone|channel|here|all\b)", f"@{_ZERO_WIDTH_SPACE}", text)
        return html.escape(f"{text}\n{alert.url or ''}".rstrip(), quote=False)

    return {"text": _fitted(alert.text, shown), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _discord(alert: Alert) -> Body:
    def shown(text: str) -> str:
        # Nothing in a code block is markup, so long as no three backticks end it early.
        text = re.sub("`(?=`)", f"`{_ZERO_WIDTH_SPACE}", text)
        return f"```\n{text}\n```\n{alert.url or ''}".rstrip()

    content = _fitted(alert.text, shown)
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}


def _teams(alert: Alert) -> Body:
    # A TextRun, unlike a TextBlock, is not read as Markdown.
    run = {"type": "TextRun", "text": _fitted(alert.text, str)}
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [run]}],
        "actions": [{"type": "Action.OpenUrl", "title": "Details", "url": alert.url}] if alert.url else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _fitted(text: str, shown: Callable[[str], str]) -> str:
    """Cuts the text before it is escaped, so that no escape is cut in half. An emoji counts as two."""
    result, length = shown(text), min(len(text), _LONGEST_TEXT)
    while length and len(result.encode("utf-16-le", "replace")) > 2 * _LONGEST_TEXT:
        length = length * 19 // 20
        result = shown(f"{text[:length]}…")
    return result
