"""A small store in which a steward has decided cases and undone edits. Its diffs are weekly."""

from osm_pipeline_tests.export.homes import advance, publish
from osm_pipeline_tests.town import Town, announce, day, square, stamp
from osm_pipeline_tests.web.serving import opl

STEWARD = {"actor": "sam"}
_SETTINGS = """
neighbours.enabled = false
statistics.enabled = false

[[guards.watch]]
name = "peaks"
tags = { natural = "peak", name = "*" }
action = "quarantine"

[[guards.watch]]
name = "ponds"
tags = { natural = "water" }
action = "quarantine"
"""
_BORDER, _BORDER_NODES = square(20, 1, 1, 0.01)
_POND, _POND_NODES = square(30, 1.001, 1.006, 0.001)
_ELEMENTS = (
    "n1 v1 x1.001 y1.001 Tnatural=peak,name=Alt",
    "n2 v1 x1.002 y1.001 Tnatural=peak,name=Baix",
    "n3 v1 x1.003 y1.001 Tnatural=peak,name=Cim,source=survey",
    "n4 v1 x1.004 y1.001 Tshop=bakery,name=Forn",
    "n5 v1 x1.005 y1.001 Tshop=tea,name=Tetera",
    "n6 v1 x1.0101 y1.001 Tshop=kiosk,name=Quiosc",
    "n7 v1 x1.2 y1.001 Tshop=bakery,name=Forn",
    "n8 v1 x1.2 y1.002 Tplace=village,name=Soldeu",
    *(f"n{10 + n} v1 x1.00{n + 1} y1.003" for n in range(4)),
    *_BORDER,
    *_POND,
    f"w1 v1 Thighway=primary,ref={opl('CG-1;N 22')} Nn10,n11",
    "w2 v1 Thighway=primary,ref=CG-10 Nn12,n13",
    f"w3 v1 {_BORDER_NODES}",
    f"w4 v1 {_POND_NODES}",
    "r1 v1 Ttype=boundary,boundary=administrative,admin_level=7,name=Encamp Mw3@outer",
    "r2 v1 Ttype=multipolygon,natural=water,name=Bassa Mw4@outer",
    "r3 v1 Ttype=boundary,boundary=protected_area,name=Parc Mr1@subarea,n99@label",
)


def edit(mapper, changeset, on_day, *lines):
    """Day 0 is 2024-01-01."""
    return [f"{line} c{changeset} t{stamp(day(on_day))} i1 u{mapper}" for line in lines]


# Sequence n is change set n + 1, and is dated day 7 n.
_DIFFS = (
    edit("ann", 11, 2, "n4 v2 x1.004 y1.001 Tshop=bakery,name=Spam")
    + edit("ann", 12, 3, "n5 v2 x1.005 y1.001 Tshop=tea,name=Tassa"),
    edit("bob", 13, 9, "n21 v2 x1.0105 y1"),  # the border moves past the kiosk
    edit("eve", 14, 16, "n1 v2 x1.001 y1.002 Tnatural=peak,name=Spam")
    + edit("eve", 15, 16, "n2 v2 dD", "n3 v2 x1.003 y1.001 Tsource=survey", "w4 v2 Nn30,n31,n32,n33"),
)


def valley(folder):
    """Change set 5 rejects case 1, 6 accepts case 2, and 7 reverts OSM changeset 11."""
    town = Town(folder)
    town.configure(_SETTINGS)
    town.load(*_ELEMENTS)
    publish(town.home, refresh=True)
    for town.sequence, lines in enumerate(_DIFFS, start=1):
        announce(town.feed, town.sequence, lines, day(7 * town.sequence))
    advance(town.home)
    town.pipeline.reject(1, **STEWARD, no_refresh=True, no_publish=True)
    town.pipeline.accept(2, **STEWARD, no_refresh=True, no_publish=True)
    town.pipeline.revert(osm_changeset=11, **STEWARD)
    return town
