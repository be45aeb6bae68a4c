from osm_pipeline_tests.town import square


def area(id, level, west, south, size, extra=""):
    nodes, ring = square(id * 10, west, south, size)
    return nodes, f"w{id} v1 Tboundary=administrative,admin_level={level}{extra} {ring}"


def load(town, areas, *nodes):
    town.load(*nodes, *(node for corners, _ in areas for node in corners), *(way for _, way in areas))


def test_the_highest_level_then_the_smallest_then_the_lowest_key_wins(town):
    areas = [
        area(1, 2, 0, 0, 9, ",ISO3166-1=XX"),
        area(2, 8, 1, 1, 4),
        area(3, 8, 1, 1, 2),
        area(4, 8, 1, 1, 2),
    ]
    places = [(2, 2), (4, 4), (8, 8), (20, 20), (5, 5)]
    load(town, areas, *(f"n{i} v1 Tshop=a x{x} y{y}" for i, (x, y) in enumerate(places, start=1)))
    assert [town.get(f"node/{i}", "area_key") for i in range(1, 6)] == [32, 22, 12, None, 22]
    assert town.rows("SELECT area_key, parent_key, admin_level, iso_code FROM dim_area ORDER BY 1") == [
        (12, None, 2, "XX"),
        (22, 12, 8, None),
        (32, 12, 8, None),
        (42, 12, 8, None),
    ]


def test_a_moved_boundary_rekeys_features_that_no_diff_mentions(town):
    load(town, [area(1, 8, 0, 0, 2)], "n1 v1 Tshop=a x3 y1", "n2 v1 Tshop=a x1 y1")
    town.apply("n11 v2 c7 umover x4 y0", "n12 v2 c7 umover x4 y2")
    assert town.get("node/1", "area_key") == 12
    assert town.changes() == [("node/1", "modified", "way/1"), ("way/1", "modified", "node/11 node/12")]
    assert town.rows("SELECT effect, mapper FROM feature_change_cause WHERE feature_key = 11") == [
        ("boundary_changed", "mover")
    ]
    town.apply("w1 v2 dD")
    assert town.rows("SELECT DISTINCT area_key FROM fact_feature") == [(None,)]


def test_an_area_that_outgrows_another_loses_points_far_from_the_edit(town):
    load(town, [area(1, 8, 0, 0, 2), area(2, 8, 0, 0, 3)], "n1 v1 Tshop=a x0.1 y1.9")
    assert town.get("node/1", "area_key") == 12
    town.apply("n11 v2 x20 y0")
    assert town.get("node/1", "area_key") == 22


def test_a_changed_level_rekeys_features_and_other_areas(town):
    load(town, [area(1, 6, 0, 0, 4), area(2, 8, 1, 1, 2)], "n1 v1 Tshop=a x2 y2")
    town.apply(area(2, 4, 1, 1, 2)[1].replace("v1", "v2"))
    assert [town.get(name, "area_key") for name in ("node/1", "way/1", "way/2")] == [12, 22, None]


def boundary(id, version, name, members, level=8):
    return (
        f"r{id} v{version} Ttype=boundary,boundary=administrative,admin_level={level},name={name} M{members}"
    )


def test_a_tagged_member_ring_is_no_area_of_its_own_while_it_is_a_member(town):
    (outer, ring), (inner, tagged) = square(10, 0, 0, 9), area(2, 8, 4, 4, 2)
    alone_nodes, alone = area(3, 8, 20, 0, 1, ",name=Alone")
    town.load(
        *("n1 v1 Tamenity=cafe x5 y5", *outer, *inner, *alone_nodes, f"w1 v1 {ring}", tagged, alone),
        *(boundary(1, 1, "Ring", "w1@outer,w2@inner"), boundary(2, 1, "Enclave", "w2@outer")),
    )
    areas = "SELECT name FROM dim_area ORDER BY name"
    assert (town.rows(areas), town.get("node/1", "area_key")) == ([("Alone",), ("Enclave",), ("Ring",)], 23)
    town.apply(boundary(1, 2, "Ring", "w1@outer"), "r2 v2 dD")
    assert (town.rows(areas), town.get("node/1", "area_key")) == ([("Alone",), ("Ring",), (None,)], 22)
    town.apply(boundary(2, 3, "Enclave", "w2@outer"))
    assert town.get("node/1", "area_key") == 23
    assert ("way/2", "modified", "relation/2") in town.changes()


def test_a_named_way_stays_an_area_inside_a_larger_unit_or_as_a_hole(town):
    (outer, ring), (inner, hole) = square(10, 0, 0, 9), area(2, 8, 4, 4, 2, ",name=Hole")
    island_nodes, island = area(3, 8, 20, 0, 1, ",name=Island")
    town.load(
        *(*outer, *inner, *island_nodes, f"w1 v1 {ring}", hole, island),
        *(boundary(1, 1, "Ring", "w1@outer,w2@inner"), boundary(2, 1, "County", "w1@outer,w3@outer", 6)),
    )
    assert town.rows("SELECT name FROM dim_area ORDER BY 1") == [
        ("County",),
        ("Hole",),
        ("Island",),
        ("Ring",),
    ]
