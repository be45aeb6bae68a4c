"""Which region a load is asked for: by its flags, by the settings, or by the store that it reloads.

A load refuses a region of which over 1 % lies beyond the box in the extract's header, or that nothing in the
extract comes near. A `relation/ID` may reach beyond that box, as a boundary at sea often does. Without a box,
a region that lies mostly beyond all nodes gets only a warning, since that part may be sea.
"""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
from shapely.geometry.base import BaseGeometry

from osm_pipeline.config.home import Home
from osm_pipeline.config.settings import DEFAULT_BUFFER_KM, MOST_BUFFER_KM, NO_REGION
from osm_pipeline.errors import UsageError
from osm_pipeline.model.elements import ELEMENTS
from osm_pipeline.model.keys import RELATION, label, parse_reference, type_of
from osm_pipeline.region.later_diffs import LaterDiffs
from osm_pipeline.region.zones import Zones
from osm_pipeline.sources.files import outline as outlines

_MAY_BE_AN_ELEMENT = re.compile(
    r"(\S*(openstreetmap|osm)\.org/\S+|(node|way|relation|n|w|r)[/ ]?\d+)", re.IGNORECASE
)


@dataclass(frozen=True)
class RegionRequest:
    """Without a source, a reload keeps the store's region."""

    source: str | None = None
    buffer_km: float | None = None
    outline: BaseGeometry | None = None
    relation: int | None = None  # the key of the relation that gives the outline, until it is resolved
    is_from_settings: bool = False
    zones: Zones | None = None  # the store's own, which are only ever widened
    corrected: pa.Table = field(default_factory=ELEMENTS.empty_table)  # as the standing corrections have them
    later: LaterDiffs | None = None  # to apply to the extract before it is cut

    @classmethod
    def read(cls, home: Home, region: str | None, buffer_km: float | None) -> "RegionRequest":
        """Reads the outline now, so that a mistake in it does not wait for a download."""
        settings = home.settings
        if buffer_km is not None and not (math.isfinite(buffer_km) and 0 <= buffer_km <= MOST_BUFFER_KM):
            raise UsageError(f"A buffer of {buffer_km} km makes no sense.", f"Give 0 to {MOST_BUFFER_KM} km.")
        source = settings.region if region is None else region
        request = cls(source and source.strip(), buffer_km, is_from_settings=region is None)
        if request.source is None or request.source.lower() == NO_REGION:
            return replace(request, source=request.source and NO_REGION)
        if not request.source:
            raise UsageError("The region is empty.", outlines.FORMS)
        if names_a_file(request.source):
            path = (home.path if region is None else Path()) / Path(request.source).expanduser()
            return replace(request, outline=outlines.read_file(path))
        if request.source.isdecimal():
            raise UsageError(
                f"{request.source} cannot be a region.", f"Did you mean relation/{request.source}?"
            )
        if outlines.is_box(request.source):
            return replace(request, outline=outlines.read_box(request.source))
        if type_of(key := parse_reference(request.source)) != RELATION:
            raise UsageError(f"{label(key)} cannot be a region, as it is no relation.", outlines.FORMS)
        return replace(request, relation=key)

    @classmethod
    def keeping(cls, zones: Zones, later: LaterDiffs | None) -> "RegionRequest":
        return cls(zones.source, zones.buffer_km, zones.outline, zones=zones, later=later)

    @property
    def is_from_a_relation(self) -> bool:
        """Also once its outline has been stored."""
        return bool(_MAY_BE_AN_ELEMENT.fullmatch(self.source or ""))

    def settled(self, home: Home, stored: Zones | None) -> "RegionRequest | None":
        """With a source and a buffer, or None for the whole extract. `stored` is the region until now."""
        request = self
        is_resolved = stored and self.relation and self.is_from_settings and self.source == stored.source
        if stored and (self.source is None or is_resolved):
            request = replace(self, source=stored.source, outline=stored.outline, relation=None)
        if request.source in (None, NO_REGION):
            if self.buffer_km is not None:
                raise UsageError("--buffer-km needs a region.", "Add --region, or leave it out.")
            return None
        choices = (self.buffer_km, home.settings.buffer_km, stored.buffer_km if stored else DEFAULT_BUFFER_KM)
        return replace(request, buffer_km=float(next(each for each in choices if each is not None)))


def names_a_file(source: str) -> bool:
    source = source.strip()
    return not (
        source.lower() == NO_REGION or outlines.is_box(source) or _MAY_BE_AN_ELEMENT.fullmatch(source)
    )
