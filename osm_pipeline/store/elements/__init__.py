"""The stored OSM elements: their packed tables, and look-ups by key."""
