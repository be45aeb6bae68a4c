"""What every `sync` shares, whether it writes to PostGIS or to Delta Lake."""
