import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline.features.mapping import DEFAULT_MAPPING, read_mapping
from osm_pipeline_tests.town import Town, contents, square

NODES, RING = square(101, 0, 0)
SHOPS = '[[class]]\nname = "shop"\nmatch = { shop = "*" }\n'


def use(town, mapping):
    town.configure('mapping = "mapping.toml"')
    (town.home.path / "mapping.toml").write_text(mapping)


def classes(town):
    return town.rows(
        "SELECT osm_type[1] || osm_id, class_key, subclass FROM fact_feature ORDER BY feature_key"
    )


def test_the_first_default_class_is_the_key_and_bookkeeping_is_nothing(town):
    tags = [
        "amenity=cafe,building=yes",
        "building=no,shop=tea",
        "addr:housenumber=5",
        "ele=3",
        "source=x,note:en=y",
    ]
    town.load(*(f"n{id} v1 T{each} x0 y0" for id, each in enumerate(tags, start=1)))
    assert classes(town) == [
        ("n1", "building", "yes"),
        ("n2", "shop", "tea"),
        ("n3", "address", "5"),
        ("n4", "other", None),
    ]


def test_wildcards_exclusions_geometry_types_and_the_area_rule(town):
    use(
        town,
        """
        [[class]]
        name = "road"
        match = { highway = ["primary*", "!primary_link"], "road:*" = "yes" }
        exclude = { access = "private" }
        geometry = ["line"]
        area = false
        [[class]]
        name = "named_yard"
        match = { highway = "*" }
        require = { name = "*" }
        area = { surface = "paved" }
        """,
    )
    ways = [
        *("highway=primary_x", "highway=primary_link", "road:old=yes", "highway=primary,access=private"),
        *("highway=primary,area=yes,name=A", "highway=path,name=A,surface=paved", "highway=path,name=A"),
    ]
    town.load(
        "n1 v1 Thighway=primary x0 y0", *NODES, *(f"w{i} v1 T{t} {RING}" for i, t in enumerate(ways, start=1))
    )
    assert town.rows("SELECT osm_id, class_key, area_m2 IS NOT NULL FROM fact_feature ORDER BY 1") == [
        (1, "road", False),
        (3, "road", False),
        (5, "named_yard", True),
        (6, "named_yard", True),
        (7, "named_yard", False),
    ]


def test_typed_columns_parse_or_are_null(town):
    cases = {
        "metres": {
            "12": 12,
            "12.5 m": 12.5,
            "2km": 2000,
            "10 ft": 3.048,
            "6'6\"": 1.9812,
            "12,5": 12.5,
            "1,200": None,
            "0,125 km": 125,
            "30 feet": 9.144,
            "6ft 6in": 1.9812,
            "nan": None,
        },
        "kmh": {"50": 50, "30 mph": 48.28032, "DE:urban": None, "50;30": None},
        "integer": {"3": 3, "-1": -1, "2.5": None, "9" * 30: None, "1e3": None},
        "number": {"2.5": 2.5, ".5": 0.5, "2,5": 2.5, "inf": None},
        "boolean": {"yes": True, "0": False, "-1": True, "reversible": None},
        "direction": {"yes": 1, "no": 0, "-1": -1, "reversible": None},
    }
    columns = ", ".join(f'{kind} = "{kind}"' for kind in cases)
    use(
        town,
        SHOPS
        + f"""columns = {{ {columns}, "name:en" = "text", 'a"; b' = {{ tag = "it's", type = "text" }} }}""",
    )
    flat = [(kind, text, value) for kind, values in cases.items() for text, value in values.items()]
    escaped = [text.replace(" ", "%20%").replace(",", "%2c%") for _, text, _ in flat]
    town.load(
        *(f"n{i} v1 Tshop=a,name:en=N,it's=so,{flat[i][0]}={text} x0 y0" for i, text in enumerate(escaped))
    )
    found = town.rows(
        f"SELECT {', '.join(f'c.{kind}' for kind in cases)} FROM class_shop AS c ORDER BY osm_id"
    )
    parsed = [row[list(cases).index(kind)] for row, (kind, _, _) in zip(found, flat, strict=True)]
    assert parsed == [
        value if value is None or isinstance(value, bool) else pytest.approx(value) for _, _, value in flat
    ]
    assert town.rows('SELECT DISTINCT "name:en", "a""; b" FROM class_shop') == [("N", "so")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHOPS + "min_zom = 3", r"class\[0\].min_zom: no such setting.\nDid you mean `min_zoom`"),
        (SHOPS + "min_zoom = 30", r"class\[0\].min_zoom"),
        (SHOPS + 'geometry = ["polygone"]', r"class\[0\].geometry\[0\].*\nDid you mean `polygon`"),
        (SHOPS + 'columns = { name = "text" }', r"class\[0\].columns.name"),
        (SHOPS + 'columns = { height = "meters" }', r"class\[0\].columns.*\nDid you mean `metres`"),
        (SHOPS + 'exclude = { a = "!b" }', r"class\[0\].exclude.a: no value can fit"),
        (SHOPS + SHOPS, r"class\[1\].name: 'shop' is used twice"),
        (SHOPS.replace('"shop"', '"a b"'), r"class\[0\].name"),
        ("[[class]]\nname = 'a'", r"class\[0\]: .*`match`"),
        ("[[class]\n", "line 1"),
        (SHOPS + "min_zoom\u00a0= 3", "line 4.*\nReplace the no-break space"),
        (SHOPS + 'geometry = ["POINT"]', "\nDid you mean `point`"),
    ],
)
def test_mistakes_name_the_file_and_the_key(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(BadInput, match=f"mine.toml.*{message}"):
        read_mapping(tmp_path / "mine.toml")


def test_the_fingerprint_ignores_layout_and_encoding(tmp_path):
    text = "# a comment\n" + DEFAULT_MAPPING.read_text().replace(" = ", "  =  ").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "same.toml").write_bytes(text.encode(encoding))
        assert read_mapping(tmp_path / "same.toml").fingerprint == read_mapping(DEFAULT_MAPPING).fingerprint


def test_a_changed_mapping_stops_updates_until_it_is_applied(town, tmp_path):
    elements = ["n1 v1 Tshop=tea x0 y0", "n2 v1 Tamenity=cafe x0 y0", "n3 v1 Tsource=x x0 y0"]
    town.load(*elements)
    mapping = SHOPS + '[[class]]\nname = "sourced"\nmatch = { source = "*" }'
    use(town, mapping)
    with pytest.raises(BadInput, match=r"mapping has changed(?s:.*)reclassify"):
        town.apply("n1 v2 dD")
    assert (
        town.pipeline.reclassify(no_refresh=True, no_publish=True).change_sets[0].reason == "reclassification"
    )
    assert town.changes() == [("node/2", "deleted", None), ("node/3", "created", None)]
    assert town.rows("SELECT view_name FROM duckdb_views() WHERE view_name LIKE 'class%' ORDER BY 1") == [
        ("class_shop",),
        ("class_sourced",),
    ]
    fresh = Town(tmp_path / "fresh")
    use(fresh, mapping)
    fresh.load(*elements)
    assert contents(town.home) == contents(fresh.home)
    assert town.apply("n1 v2 dD").features_deleted == 1


@pytest.mark.parametrize("built_by", ["builder_version = 0", "mapping_fingerprint = 'older'"])
def test_the_first_writer_of_a_new_release_reclassifies_by_itself(town, built_by):
    town.load("n1 v1 Tshop=tea x0 y0")
    town.rows(f"UPDATE internal.store SET {built_by}")
    town.apply()
    town.apply()
    assert town.rows("SELECT reason, note LIKE 'This release%' FROM change_set WHERE change_set_id > 1") == [
        ("reclassification", True),
        *[("replication", None)] * 2,
    ]
