"""Tells a feature that has entered or left the region from one that was created or deleted."""

import numpy as np

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.features.rebuild import Batch
from osm_pipeline.features.region.clipped_rows import intersect
from osm_pipeline.features.region.zones import Zones
from osm_pipeline.features.row_differences import Differences
from osm_pipeline.features.row_inputs import gather, portions
from osm_pipeline.features.rows import build
from osm_pipeline.ingest.element_writer import ElementWriter


class Crossings:
    """Collects them over one change set. All its keys ascend."""

    def __init__(self, writer: ElementWriter, mapping: Mapping) -> None:
        self._writer, self._mapping = writer, mapping
        self._zones, self._earlier_zones = Zones.of(writer.tables.store), writer.zones_before
        self.entered = self.left = arrays.NO_KEYS
        self.by_a_new_outline = arrays.NO_KEYS  # those of both that no edit has caused

    def note(self, batch: Batch, differences: Differences) -> None:
        now, earlier = self._zones, self._earlier_zones
        if not (now or earlier):
            return
        came, went = ~differences.had_row, ~differences.has_row
        keys = differences.keys
        if earlier is not now:
            taken_in, left_out = np.zeros((2, len(keys)), bool)
            if earlier:
                taken_in[came] = ~intersect(earlier.outline, differences.new.filter(came))
            if now:
                left_out[went] = ~intersect(now.outline, differences.old.filter(went))
            self.by_a_new_outline = arrays.distinct(self.by_a_new_outline, keys[taken_in | left_out])
            self._add(keys[taken_in], keys[left_out])
            came &= ~taken_in
        new = keys[came]
        were_elsewhere = arrays.among(new, self._writer.first_seen) | arrays.among(
            new, self._built_before(new)
        )
        outside = np.sort(batch.outside.keys) if batch.outside else arrays.NO_KEYS
        self._add(new[were_elsewhere], keys[went & arrays.among(keys, outside)])

    def _add(self, entered: Ints, left: Ints) -> None:
        self.entered, self.left = arrays.distinct(self.entered, entered), arrays.distinct(self.left, left)

    def _built_before(self, keys: Ints) -> Ints:
        """Those that were features before the change set. They had no row, so they lay outside."""
        tables, found = self._writer.tables_before, [arrays.NO_KEYS]
        for portion in filter(len, portions(tables.fetch(keys))):
            rows = build(gather(tables, portion, self._mapping, tables.store.home.settings.limits))
            found.append(to_numpy(rows.features["feature_key"]))
        return arrays.distinct(*found)
