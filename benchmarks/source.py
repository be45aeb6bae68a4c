"""The extract and feed that benchmarks start from."""

from dataclasses import dataclass
from pathlib import Path

from osm_pipeline.sample import write_sample

ANDORRA = Path(__file__).resolve().parents[2] / "shared" / "data" / "andorra"
PLANET_MINUTE = ANDORRA.with_name("odd") / "planet-minute.osc.gz"


@dataclass(frozen=True)
class Source:
    name: str
    extract: Path
    feed: Path
    after: Path | None = None

    @property
    def diffs(self) -> list[Path]:
        return sorted(self.feed.glob("*/*/*.osc.gz"))


def monaco() -> Source:
    """It is dense in features, where Andorra is dense in nodes."""
    folder = ANDORRA.with_name("monaco")
    return Source("monaco", folder / "before.osm.pbf", folder / "updates", folder / "after.osm.pbf")


def default_source(scratch: Path) -> Source:
    if ANDORRA.exists():
        return Source("andorra", ANDORRA / "before.osm.pbf", ANDORRA / "updates", ANDORRA / "after.osm.pbf")
    sample = write_sample(scratch / "sample")
    return Source("sample", sample.extract, sample.feed, sample.after)
