"""Where the page gets MapLibre GL: a local folder if there is one, or else a CDN, checked by hash.

To upgrade it, change `package.json`, and then the version and the hashes here. A test prints the right
hashes.
"""

import os
from pathlib import Path

from osm_pipeline.errors import BadInput

VERSION = "6.22.0"  # as in package.json
FOLDER_VARIABLE = "OSM_PIPELINE_MAPLIBRE"
LOCAL_ROOT = "/maplibre"
CDN_ROOT = f"https://cdn.jsdelivr.net/npm/maplibre-gl@{VERSION}/dist"
FILES = {"script": "maplibre-gl.mjs", "worker": "maplibre-gl-worker.mjs", "style": "maplibre-gl.css"}
INTEGRITY = {
    "script": "sha384-b/+WndgAfRx18rL8sxDgBQxaX8wwW5DoPPgbnWVjMsnTEEEIQYduyRhrDkAJRZmj",
    "worker": "sha384-Tn2t8J83he9JYuGmgZ+EfG2zKMMSR4G0aeEly77McqDiUiAlhUKOBvJM0lGKy7bj",
    "style": "sha384-JF+nm1xJ1Wse+O5mj+7zpKoPWmNhYx6UJf/zX+dqkO6GfbdjW/xnduVFSSPStPdA",
}

_IN_CHECKOUT = Path(__file__).resolve().parents[2] / "node_modules" / "maplibre-gl" / "dist"


def local_folder() -> Path | None:
    named = os.environ.get(FOLDER_VARIABLE)
    folder = Path(named).expanduser().absolute() if named else _IN_CHECKOUT
    absent = [name for name in FILES.values() if not (folder / name).is_file()]
    if absent and named:
        raise BadInput(
            f"{FOLDER_VARIABLE} names {folder}, which has no {absent[0]}.",
            f"Point it at the dist folder of the npm package maplibre-gl {VERSION}, or unset it.",
        )
    return None if absent else folder


def sources(folder: Path | None, prefix: str) -> dict[str, dict[str, str]]:
    """For the page: each file's URL, and the hash that it must have."""
    if folder:
        return {
            part: {"url": f"{prefix}{LOCAL_ROOT}/{name}", "integrity": ""} for part, name in FILES.items()
        }
    return {part: {"url": f"{CDN_ROOT}/{name}", "integrity": INTEGRITY[part]} for part, name in FILES.items()}
