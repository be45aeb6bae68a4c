"""One small regional store in which everything that the map can show has happened."""

from osm_pipeline_tests.export.homes import advance, publish
from osm_pipeline_tests.stewardship.test_osm_changesets import xml
from osm_pipeline_tests.town import Town, announce, load, square
from osm_pipeline_tests.web.serving import opl
from osm_pipeline_tests.web.valley import edit

VANDAL = '-o\'Brien $(false) "é😀"'
SETTINGS = """
neighbours.enabled = false
statistics.enabled = false

[[guards.watch]]
name = "landmarks"
tags = { heritage = "*" }
action = "quarantine"
"""
_SHORE, _SHORE_NODES = square(20, 1.006, 1.004, 0.001)
_BARN, _BARN_NODES = square(30, 1.008, 1.004, 0.001)
_PEAK = opl("Pic de l'Estanyó")
_BENCHES = range(100, 160)
_ELEMENTS = (
    f"n1 v1 x1.001 y1.001 Tnatural=peak,ele=2615,source=survey,name={_PEAK}",
    "n2 v1 x1.002 y1.001 Tnatural=peak,name=Mont-roig",
    "n3 v1 x1.003 y1.001 Tshop=bakery,name=First",
    "n4 v1 x1.004 y1.001 Thistoric=monument,heritage=1,name=Obelisk",
    "n5 v1 x1.005 y1.001 Thistoric=monument,heritage=1,name=Column",
    *(f"n{10 + n} v1 x1.00{n} y1.003" for n in range(5)),
    *_SHORE,
    *_BARN,
    *(f"n{id} v1 x{1 + (id - 100) / 6000:.7f} y1.007 Tamenity=bench" for id in _BENCHES),
    "w1 v1 Thighway=path,name=Lane Nn10,n11,n12,n13,n14",
    f"w2 v1 {_SHORE_NODES}",
    f"w3 v1 Tbuilding=yes,name=Barn {_BARN_NODES}",
    "r1 v1 Ttype=multipolygon,natural=water,name=Tarn Mw2@outer",
)
# Sequence n is change set n + 1, on January n + 1.
_DIFFS = (
    edit("ann", 71, 1, "n3 v2 x1.003 y1.001 Tshop=bakery,name=Second", "n6 v1 x1.006 y1.001 Tshop=kiosk"),
    edit(
        "ann",
        72,
        2,
        "n3 v3 x1.0035 y1.001 Tshop=bakery,name=Third",
        "n6 v2 dD",
        "n7 v1 x1.007 y1.001 Tshop=tea",
    ),
    edit("bob", 73, 3, "n1 v2 x1.001 y1.001 Tsource=survey", "w2 v2 Nn20,n21,n22,n23")
    + edit("bob", 74, 3, "n12 v2 dD", "w3 v2 Tbuilding=yes,name=Barn Nn30,n32,n31,n33,n30"),
    edit(
        opl(VANDAL),
        75,
        4,
        "n4 v2 x1.004 y1.002 Thistoric=monument,heritage=1,name=Spam",
        "n5 v2 dD",
        "n2 v2 x1.002 y1.001 Tnatural=peak,name=Mont-roig,ele=1",
    ),
)


def village(folder):
    town = Town(folder)
    town.configure(SETTINGS)
    announce(town.feed, 0, [])
    load(town.home, town.extract(*_ELEMENTS), feed=town.feed, region="0.99,0.99,1.02,1.02")
    publish(town.home, refresh=True)
    for lines in _DIFFS:
        town.announce(*lines)
    advance(town.home, 1)  # on its own, so that only some tiles are refreshed
    advance(town.home)
    comments = xml((71, "Renamed the bakery #shopweek"), (73, "Tidied the shore"), (75, "<b>Improved</b>"))
    (dump := folder / "changesets.osm").write_bytes(comments)
    town.pipeline.changesets(dump)
    return town
