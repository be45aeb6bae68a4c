"""The home folder, and every setting of its `osm_pipeline.toml`."""
