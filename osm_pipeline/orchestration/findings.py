"""Findings as metadata: a steward's list, and what came and went with a materialization."""

from collections.abc import Mapping, Sequence

import dagster as dg

from osm_pipeline._util import markdown
from osm_pipeline.model.keys import parse_reference
from osm_pipeline.orchestration.metadata import ILLUSTRATED, Metadata, element_link
from osm_pipeline.orchestration.region import Region
from osm_pipeline.stewardship.findings import Edit, Finding, findings_where
from osm_pipeline.store.live import Store

_HEADINGS = "status", "kind", "feature", "what is wrong", "place", "found", "edit", "comment", "to undo it"
_ROWS_FOR_A_CHANGE_SET = 15
_CAME_AND_WENT = """
    SELECT change_set_id, count(*) FILTER (has_come), count(*) FILTER (NOT has_come)
    FROM (SELECT unnest([came_in, went_in]) AS change_set_id, unnest([true, false]) AS has_come
          FROM product_history WHERE product = $product AND coalesce(went_in, came_in) >= $first)
    WHERE change_set_id BETWEEN $first AND $last GROUP BY change_set_id
"""


def with_history(
    region: Region, store: Store, product: str, refreshes: Mapping[int, Metadata]
) -> dict[int, Metadata]:
    """For a product with history, adds to each change set's metadata the rows that came and went in it."""
    settings, found = store.home.settings.products.get(product), dict(refreshes)
    if not (found and settings and settings.history_key):
        return found
    rows = store.rows(_CAME_AND_WENT, {"product": product, "first": min(found), "last": max(found)})
    counts = {change_set_id: (came, went) for change_set_id, came, went in rows}
    for change_set_id in found:
        came, went = counts.get(change_set_id, (0, 0))
        found[change_set_id] = found[change_set_id] | {"came": came, "went": went}
    for change_set_id in sorted(counts.keys() & found.keys())[-ILLUSTRATED:] if settings.check else ():
        condition, given = (
            "kind = $kind AND $id IN (found_in, mended_in) AND status <> 'at_edge'",
            {"kind": product, "id": change_set_id},
        )
        if findings := findings_where(store, condition, given, f"LIMIT {_ROWS_FOR_A_CHANGE_SET}"):
            found[change_set_id]["findings"] = finding_table(region, findings, sum(counts[change_set_id]))
    return found


def finding_table(region: Region, findings: Sequence[Finding], total: int) -> dg.MarkdownMetadataValue:
    heading = f"{len(findings)} of {total:,} findings" if total > len(findings) else "finding"
    root = region.home.map_url
    return dg.MetadataValue.md(
        markdown.table((heading, *_HEADINGS), (_row(region, root, each) for each in findings))
    )


def _row(region: Region, root: str | None, finding: Finding) -> list[str]:
    edit, id = next(iter(finding.causes), None), finding.finding_id
    feature = element_link(parse_reference(finding.feature)) if finding.feature else ""
    place = None if finding.lat is None else f"{finding.lat:.5f}, {finding.lon:.5f}"
    status = finding.status
    if finding.mended_at:
        status += f" {finding.mended_at:%Y-%m-%d}"
    elif finding.dismissed_by:
        status += " by " + ": ".join(
            map(markdown.escape, filter(None, [finding.dismissed_by, finding.dismissal_note]))
        )
    return [
        f"[{id}]({root}/findings/{id})" if root else str(id),
        status,
        markdown.escape(finding.kind),
        f"{feature} {markdown.escape(finding.name, 60)}".strip(),
        markdown.escape(finding.detail),
        " in ".join(filter(None, [place, markdown.escape(finding.area)])),
        "at the first check" if finding.found_from is None else f"{finding.found_at:%Y-%m-%d}",
        _edit(edit) if edit else "",
        markdown.escape(edit and edit.comment),
        _way_back(region, edit) if edit and not (finding.mended_in or finding.merged_into) else "",
    ]


def _edit(edit: Edit) -> str:
    words = [edit.text, edit.mapper and f"by {markdown.escape(edit.mapper)}"]
    if upload := edit.osm_changeset:
        words.append(f"in [OSM changeset {upload}](https://www.openstreetmap.org/changeset/{upload})")
    return " ".join(filter(None, words))


def _way_back(region: Region, edit: Edit) -> str:
    if not edit.revert:
        return ""
    keys = (f"`{name}: {value}`".replace("'", "") for name, value in edit.revert.items())
    return f"{region.named('revert_job')} with {' and '.join(keys)}"
