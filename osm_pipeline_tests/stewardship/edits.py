"""Edits with their authors, and a pipeline that builds no products."""

NO_PRODUCTS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false\n"
SIGNED = {"actor": "steward", "no_refresh": True, "no_publish": True}
PEAK = "Tname=Top,natural=peak"
ROAD = "n2 v1 x1 y0", "n3 v1 x2 y0", "n4 v1 x3 y0", "w1 v1 Thighway=path,name=Lane Nn2,n3,n4"
TOWN = f"n1 v1 {PEAK} x0 y1", *ROAD, "r1 v1 Troute=bus,type=route Mw1@"
SHAPES = "SELECT feature_key, tags, ST_AsText(geom) FROM {} ORDER BY 1"


def by(mapper, changeset, *lines):
    """Their time is the changeset's number in minutes, so that a later one is later."""
    author = f"c{changeset} t2024-01-02T{changeset // 60:02d}:{changeset % 60:02d}:00Z i1 u{mapper}"
    return [f"{line} {author}" for line in lines]


def shapes(town, sequence=None):
    return town.rows(
        SHAPES.format("fact_feature" if sequence is None else f"features_at_sequence({sequence})")
    )


def assert_sound(town):
    assert town.pipeline.reconcile(deep=True, no_refresh=True, no_publish=True).details == []
