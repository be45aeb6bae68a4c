"""An invented town and a feed of edits to it, for the demo. It holds no real map data."""

from osm_pipeline.sample.files import Sample, write_sample

__all__ = ["Sample", "write_sample"]
