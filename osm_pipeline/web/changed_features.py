"""The features that something changed, as a list, as shapes and as CSV."""

from typing import Any

import shapely
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.changed_features import FeatureChanges
from osm_pipeline.model.keys import label
from osm_pipeline.store.database import Database
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import MAX_SHAPES, PAGE_ROWS, Pager, csv_download, pager_of


class ChangedFeatures(FeatureChanges):
    def listing(self, request: Request, db: Database) -> dict[str, Any]:
        """For a template: the page asked for, its shapes, and counts named as in `change_set`."""
        found = self.counts(db)
        pager = pager_of(request, sum(found.values()))
        return {
            "counts": {f"features_{action}": count for action, count in found.items()},
            **self.page_of(db, pager),
        }

    def page_of(self, db: Database, pager: Pager) -> dict[str, Any]:
        drawn = self.described(db, f"LIMIT {MAX_SHAPES} OFFSET {pager.drawn.start}")
        listed = drawn[pager.offset - pager.drawn.start :][:PAGE_ROWS]
        return {"changes": listed, "pager": pager, "overlay": _overlay_of(drawn)}

    def csv(self, db: Database, name: str) -> Response:
        return csv_download(db, name, self.as_text, self.parameters)


def _overlay_of(rows: list[dict[str, Any]]) -> Overlay:
    """Each shape leads to the version that it shows."""
    overlay = Overlay()
    for row in rows[::-1]:  # deletions lie on top
        key, name, shape, box = row["feature_key"], row["name"], row["wkb"], row["box"]
        path = f"features/{label(key)}?change_set={row['last']}"
        if row["old_wkb"] != shape:
            overlay.add("old", row["old_wkb"], key, name=name, path=path)
        if not shape and box:  # the row's content was not kept, but its box still says where it was
            shape = shapely.MultiPoint([(box["west"], box["south"]), (box["east"], box["north"])]).envelope
        overlay.add(row["action"], shape, key, name=name, path=path)
    return overlay
