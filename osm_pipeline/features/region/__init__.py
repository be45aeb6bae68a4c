"""A store that holds one region: its outline, which elements it needs, and which rows it shows."""
