import math

import mapbox_vector_tile

from osm_pipeline_tests.export.homes import rows


def test_tilejson_leads_to_the_tile_that_holds_a_feature(sample, client):
    [(key, lon, lat)] = rows(
        sample, "SELECT feature_key, west, south FROM fact_feature WHERE name LIKE 'Crust%'"
    )
    tilejson = client.get("/tiles.json").json()
    assert "OpenStreetMap" in tilejson["attribution"]
    assert tilejson["bounds"][0] < lon < tilejson["bounds"][2]
    z = tilejson["maxzoom"]
    x, y = lon / 360 + 0.5, 0.5 - math.asinh(math.tan(math.radians(lat))) / (2 * math.pi)
    url = tilejson["tiles"][0].format(z=z, x=int(x * 2**z), y=int(y * 2**z))
    response = client.get(url)
    shops = mapbox_vector_tile.decode(response.content)["shop"]["features"]
    assert str(key) in [shop["properties"]["feature_key"] for shop in shops]
    assert response.headers["content-encoding"] == "gzip"
    plain = client.get(url, headers={"accept-encoding": "identity"})
    assert (plain.content, "content-encoding" in plain.headers) == (response.content, False)
    assert client.get(url, headers={"if-none-match": response.headers["etag"]}).status_code == 304


def test_empty_tiles_and_tiles_outside_the_grid(client):
    statuses = [
        client.get(f"/tiles/{tile}.pbf").status_code for tile in ("14/0/0", "2/4/0", "99/0/0", "a/0/0")
    ]
    assert statuses == [204, 404, 404, 404]


def test_the_style_draws_every_class_and_needs_nothing_from_outside(client):
    style, tilejson = client.get("/style.json").json(), client.get("/tiles.json").json()
    drawn = {layer["source-layer"] for layer in style["layers"] if layer["type"] != "background"}
    assert drawn == {layer["id"] for layer in tilejson["vector_layers"]}
    assert [source["tiles"] for source in style["sources"].values()] == [tilejson["tiles"]]
    assert not {"glyphs", "sprite"} & style.keys()


def test_the_style_has_only_filters_that_qgis_reads(client):
    def conditions(filter):
        return [each for part in filter[1:] for each in conditions(part)] if filter[0] == "all" else [filter]

    layers = client.get("/style.json").json()["layers"]
    found = [each for layer in layers if "filter" in layer for each in conditions(layer["filter"])]
    assert {each[0] for each in found} == {"==", "!=", "in", "!in", "has"}
    assert all(isinstance(part, str) for each in found for part in each)
