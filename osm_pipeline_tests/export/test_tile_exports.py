import math
import sqlite3
from contextlib import closing

from pmtiles.reader import MemorySource, Reader, all_tiles
from pmtiles.tile import Compression, TileType

from osm_pipeline_tests.export.homes import publish


def tiles_of(home):
    with closing(sqlite3.connect(home.tiles_file)) as file:
        return {(z, x, 2**z - 1 - row): data for z, x, row, data in file.execute("SELECT * FROM tiles")}


def tile_at(zoom, lon, lat):
    y = 0.5 - math.asinh(math.tan(math.radians(lat))) / (2 * math.pi)
    return f"{zoom}/{int((lon / 360 + 0.5) * 2**zoom)}/{int(y * 2**zoom)}"


def test_the_pmtiles_library_reads_back_every_tile(sample, export, out):
    export(sample, "pmtiles", out)
    source = MemorySource(out.read_bytes())
    assert dict(all_tiles(source)) == tiles_of(sample)
    header, metadata = Reader(source).header(), Reader(source).metadata()
    assert (header["tile_type"], header["tile_compression"]) == (TileType.MVT, Compression.GZIP)
    assert header["clustered"]
    assert "building" in [layer["id"] for layer in metadata["vector_layers"]]
    assert "OpenStreetMap" in metadata["attribution"]
    assert "ODbL" in metadata["description"]


def test_the_pmtiles_header_agrees_with_the_tiles(town, export, out):
    town.load("n1 v1 x-1.0000003 y1.0000003 Tshop=tea", "n2 v1 x-1.0000003 y41.0000003 Tshop=tea")
    export(publish(town.home, refresh=True), "pmtiles", out)
    reader = Reader(MemorySource(out.read_bytes()))
    header, zooms = reader.header(), [zoom for zoom, _, _ in tiles_of(town.home)]
    assert min(zooms) == header["min_zoom"] <= header["center_zoom"] <= header["max_zoom"] == max(zooms)
    assert header["min_lon_e7"] < header["center_lon_e7"] == -10000003 < header["max_lon_e7"]
    assert (header["min_lat_e7"], header["max_lat_e7"]) == (10000003, 410000003)
    for layer in reader.metadata()["vector_layers"]:
        assert min(zooms) <= layer["minzoom"] <= layer["maxzoom"] <= max(zooms)


def test_no_tiles_and_damaged_tiles_are_explained(town, export, out):
    town.load("n1 v1 x1 y1")
    assert "cannot be empty" in export(publish(town.home, refresh=True), "pmtiles", out, exit_code=3)
    town.home.tiles_file.write_bytes(b"not a database" * 100)
    assert "refresh --full" in export(town.home, "pmtiles", out, exit_code=3)


def test_consecutive_ranges_list_every_change_once(town, export, out):
    town.load("n1 v1 x1.015 y1.015 Tshop=bakery", "n2 v1 x3.015 y3.015", "n9 v1 x9.015 y9.015 Tshop=bakery")
    publish(town.home, refresh=True)
    town.apply("n1 v2 x2.015 y2.015 Tshop=bakery")
    town.correct("n2 v1 x3.015 y3.015 Tshop=bakery")
    town.apply("n3 v1 x4.015 y4.015 Tshop=bakery")
    publish(town.home)

    def listed(*options):
        assert "tiles are still at change set 1" in export(town.home, "expiry", out, *options)
        return sorted(out.read_text().splitlines())

    def around(*places, zoom=14):
        return sorted(tile_at(zoom, place + 0.015, place + 0.015) for place in places)

    assert listed("--from-sequence", 1, "--sequence", 1) == around(1, 2)
    assert listed("--from-sequence", 2) == around(3, 4)
    assert listed() == around(4)
    assert listed("--since", 4) == []
    assert listed("--since", 1, "--zoom", "14-15") == around(1, 2, 3, 4) + around(1, 2, 3, 4, zoom=15)
    town.apply()
    publish(town.home)
    assert listed() == []
