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


def shared_source(name: str) -> Source:
    folder = ANDORRA.with_name(name)
    return Source(name, folder / "before.osm.pbf", folder / "updates", folder / "after.osm.pbf")


def monaco() -> Source:
    """It is dense in features, where Andorra is dense in nodes."""
    return shared_source("monaco")


def default_source(scratch: Path) -> Source:
    if ANDORRA.exists():
        return shared_source("andorra")
    sample = write_sample(scratch / "sample")
    return Source("sample", sample.extract, sample.feed, sample.after)
