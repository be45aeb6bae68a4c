"""The features that something changed, as a list, as shapes and as CSV."""

from typing import Any

import shapely
from starlette.requests import Request
from starlette.responses import Response

from osm_pipeline.lineage.changed_features import FeatureChanges
from osm_pipeline.model.keys import label
from osm_pipeline.store.database import Database
from osm_pipeline.web.overlay import Overlay
from osm_pipeline.web.rendering import MAX_SHAPES, Pager, csv_download, pager_of


class ChangedFeatures(FeatureChanges):
    def listing(self, request: Request, db: Database) -> dict[str, Any]:
        """For a template: the page asked for, its shapes, and counts named as in `change_set`."""
        found = self.counts(db)
        pager = pager_of(request, sum(found.values()))
        return {
            "counts": {f"features_{action}": count for action, count in found.items()},
            "changes": self.rows(db, pager),
            "pager": pager,
            "overlay": self.overlay(db, pager),
        }

    def rows(self, db: Database, pager: Pager) -> list[dict[str, Any]]:
        return self.described(db, pager.window)

    def csv(self, db: Database, name: str) -> Response:
        return csv_download(db, name, self.as_text, self.parameters)

    def overlay(self, db: Database, pager: Pager) -> Overlay:
        """The shapes of the rows around this page. Each leads to the version that it shows."""
        overlay = Overlay()
        rows = self.shapes(db, f"LIMIT {MAX_SHAPES} OFFSET {pager.drawn.start}")
        for key, change_set_id, action, name, box, shape, old_shape in rows[::-1]:  # deletions lie on top
            path = f"features/{label(key)}?change_set={change_set_id}"
            if old_shape != shape:
                overlay.add("old", old_shape, key, name=name, path=path)
            if not shape and box:  # the row's content was not kept, but its box still says where it was
                shape = shapely.MultiPoint(
                    [(box["west"], box["south"]), (box["east"], box["north"])]
                ).envelope
            overlay.add(action, shape, key, name=name, path=path)
        return overlay
