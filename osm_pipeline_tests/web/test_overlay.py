import json

import shapely

from osm_pipeline.web import overlay


def test_only_the_largest_shapes_lose_detail_when_there_are_too_many_vertices(monkeypatch):
    monkeypatch.setattr(overlay, "_MAX_VERTICES_IN_ALL", 200)
    drawing = overlay.Overlay()
    for segments in (10, 500, 500):
        drawing.add("new", shapely.Point(1, 1).buffer(0.1, segments).exterior)
    drawn = json.loads(drawing.to_json())["shapes"]["features"]
    small, *large = (len(each["geometry"]["coordinates"]) for each in drawn)
    assert small == 41 and min(large) > 16 and small + sum(large) <= 200
