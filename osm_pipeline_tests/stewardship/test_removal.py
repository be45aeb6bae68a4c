"""What `redact` and `forget` remove, and what they leave."""

import pytest

from osm_pipeline.errors import BadInput
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.osm_files import elements_in, pbf
from osm_pipeline_tests.feed_server import serve
from osm_pipeline_tests.small_limits import compact
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, PEAK, SIGNED, TOWN, assert_sound, by, shapes
from osm_pipeline_tests.stewardship.traces import DIGITS, NAME, PLACE, SECRET, dump, traces

OWN = """
tiles.max_zoom = 12
replication.folder = "outgoing"
products.names.sql = "SELECT feature_key, name, tags FROM feature_history"
products.heights.sql = "SELECT tags['ele']::INTEGER AS ele FROM fact_feature"
edges = [{downstream = "names", upstream = "feature_history", rule = "global"}]
"""
ODD_NAME = "Vj.9 (x)é"


@pytest.fixture
def abused(town, tmp_path):
    """Its diffs came over HTTP, so the cache has them. One backup is from before the abuse, and one after."""
    town.configure(OWN)
    town.load(*TOWN)
    with serve(town.folder) as server:
        town.pipeline.switch_feed(f"{server.url}/feed")
        town.pipeline.backup(tmp_path / "before")
        pbf(town.home, tmp_path / "start.osm.pbf")
        town.pipeline.changesets(
            dump(
                town,
                (7, NAME, f"Hello #{NAME}"),
                (8, "ann", f"Reverting {NAME}, {NAME.upper()}, not {NAME}s #peaks"),
                (50, NAME, f"请看{NAME}的"),
            )
        )
        bad = f"n1 v2 T{SECRET}=1,name={SECRET},natural=peak,ele={SECRET} x0 y1"
        for lines in by(NAME, 7, bad), ["n3 v2 x2 y1"], by("ann", 8, f"n1 v3 {PEAK} x0 y1"):
            town.announce(*lines)
            town.pipeline.update()
        town.pipeline.backup(tmp_path / "after")
        yield town


@pytest.mark.slow
def test_a_redacted_version_is_in_no_byte_and_the_rest_of_history_stays(abused, tmp_path):
    town, before = abused, shapes(abused)
    town.pipeline.revert(sequence=3, actor="me")  # a correction that repeats the text
    town.pipeline.withdraw(6, actor="me")
    found = traces(town.home, SECRET)
    assert {"osm.duckdb:refresh_log", "osm.duckdb:names", "published/.spare"} < found
    assert {"outgoing", "cache"} < {each.partition("/")[0] for each in found}
    said = run(town.home, "redact", "node/1", "--version", 2, "--actor", "me").stdout
    assert traces(town.home, SECRET) == set()
    assert str(tmp_path / "after") in said and str(tmp_path / "before") not in said
    assert town.rows("SELECT actor, note FROM change_set WHERE reason = 'redaction'") == [
        ("me", "Redacts version 2 of node/1")
    ]
    assert shapes(town) == before and shapes(town, 2) == [(11, None, None), *before[1:]]
    assert shapes(town, 0)[0] == before[0] and "have been redacted" in run(town.home, "history", "n1").stdout
    with pytest.raises(BadInput, match="redacted"):
        town.pipeline.revert(sequence=3, **SIGNED)
    follower = elements_in(tmp_path / "start.osm.pbf")
    for diff in sorted((town.home.path / "outgoing").rglob("*.osc.gz")):
        follower |= elements_in(diff)
    assert follower == elements_in(pbf(town.home, tmp_path / "end.osm.pbf"))
    for lines in ["n1 v4 dD"], ["n3 v3 x2 y2"], []:
        town.announce(*lines)
        assert town.pipeline.update().failures == []
    assert_sound(town)
    assert traces(town.home, SECRET) == set()


def test_no_outgoing_folder_and_no_note_keeps_a_version_that_went_out_under_another_number(town):
    town.configure(f'{NO_PRODUCTS}replication.folder = "earlier"')
    town.load(*TOWN)
    for line in None, "n1 v1 Tname=Alp,natural=peak x0 y1", f"n1 v2 Tname={SECRET},natural=peak x0 y1":
        town.announce(*by(NAME, 7, *filter(None, [line])))
        town.pipeline.update()
    town.configure(f'{NO_PRODUCTS}replication.folder = "outgoing"')
    town.apply(f"n1 v3 {PEAK} x0 y1")
    town.pipeline.edit("w1", set={"note": "checked"}, note=f"{SECRET} is gone", actor="me")
    assert "earlier" in {each.partition("/")[0] for each in traces(town.home, SECRET)}
    town.pipeline.redact("n1", version=2, actor="me")
    assert traces(town.home, SECRET) == set()
    assert town.rows("SELECT note FROM change_set WHERE reason = 'correction'") == [("[redacted] is gone",)]


@pytest.mark.slow
def test_no_old_tile_and_no_stale_product_keeps_the_text(town):
    town.configure(OWN.replace("tags['ele']::INTEGER AS ele", "name, tags['ele']::INTEGER AS ele"))
    peaks = (f"n{id} v1 Tname=Peak{id},natural=peak x{id} y1" for id in range(10, 40))
    town.load(f"n1 v1 Tname={SECRET},natural=peak x0 y1", *peaks)
    town.pipeline.refresh()
    town.announce("n1 v2 dD", "n10 v2 Tnatural=peak,ele=high x10 y1")
    assert [each.product for each in town.pipeline.update().failures] == ["heights"]
    assert "published/osm.duckdb:heights" in traces(town.home, SECRET)
    town.pipeline.redact("n1", version=1, actor="me")
    assert traces(town.home, SECRET) == set()
    assert town.home.tiles_file.read_bytes()[36:40] == bytes(4)  # SQLite's count of free pages
    assert_sound(town)

    town.configure(NO_PRODUCTS)
    town.apply("n11 v2 dD")
    town.pipeline.redact("n11", version=1, actor="me")
    assert traces(town.home, "Peak11") == set()


def test_a_version_from_the_load_or_within_one_diff_can_be_redacted_too(town):
    town.configure(NO_PRODUCTS)
    town.load(f"n1 v1 Tname={SECRET}1,natural=peak x0 y1", *TOWN[1:])
    town.apply(f"n1 v2 Tname={SECRET}2,natural=peak x0 y1", f"n1 v3 Tname={SECRET}3,natural=peak x0 y1")
    for version, said in (3, "still in use"), (4, "never had version 4"):
        with pytest.raises(BadInput, match=said):
            town.pipeline.redact("n1", version=version, actor="me")
    for ele in ("1", "2"):
        town.pipeline.edit("n1", set={"ele": ele}, **SIGNED)
    town.apply(f"n1 v3 dD Tname={SECRET}3,natural=peak")  # as Geofabrik writes a delete
    town.pipeline.redact("n1", version=[1, 2, 3], actor="me")
    assert traces(town.home, SECRET) == set()
    assert_sound(town)


@pytest.mark.parametrize(
    "granularity, by_reload, is_compacted",
    [
        ("feature", False, True),
        pytest.param("change_set", False, True, marks=pytest.mark.slow),
        pytest.param("feature", True, True, marks=pytest.mark.slow),
        pytest.param("feature", True, False, marks=pytest.mark.slow),
    ],
)
def test_no_old_shape_or_box_shows_where_a_redacted_node_lay(town, granularity, by_reload, is_compacted):
    town.configure(f'{NO_PRODUCTS}history.granularity = "{granularity}"')
    spur = "w2 v{} Thighway=path,name=Spur Nn4,n{}"
    town.load(*TOWN[:5], spur.format(1, 3), TOWN[5])
    first = shapes(town)
    town.apply(f"n3 v2 {PLACE}")
    town.apply("w1 v2 Thighway=track,name=Lane Nn2,n3,n4")
    if by_reload:  # it records no edits
        town.load(*TOWN[:2], "n3 v3 x2 y0.5", *TOWN[3:5], spur.format(1, 3), TOWN[5])
    else:
        town.apply(spur.format(2, 2))
        town.apply("n3 v3 x2 y0.5")
    if is_compacted:  # then no table says where the node was
        compact(town)
    last = shapes(town)
    assert "osm.duckdb:feature_change" in traces(town.home, "1234567")
    town.pipeline.redact("n3", version=2, actor="me")
    assert traces(town.home, DIGITS, "0.1234567") == set() and shapes(town) == last
    if granularity == "feature":
        assert shapes(town, 0) == first
        past = town.rows("SELECT name, geom IS NULL FROM features_at_sequence(1) WHERE osm_type = 'way'")
        assert sorted(past) == [("Lane", True), ("Spur", True)]
        assert "redacted" in run(town.home, "history", "w1").stdout
    assert_sound(town)


def test_only_what_repeats_a_redacted_version_leaves_the_corrections(town):
    def tags():
        return town.get("n1", "tags")

    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    town.apply(f"n1 v2 Tname={SECRET},natural=peak x0 y1")
    town.apply(f"n1 v3 {PEAK} x0 y1")
    edits = [{"ele": "9"}, {"name": SECRET}, {"name": "Top", "a": "b"}, {"note": f"Was {SECRET}", "c": "d"}]
    ids = [town.pipeline.edit("n1", set=each, **SIGNED).change_set_id for each in edits]
    ids.append(town.pipeline.edit("n1", set={"e": "f"}, **SIGNED).change_set_id)
    (warning,) = town.pipeline.redact("n1", version=2, actor="me").warnings
    assert "correction of node/1" in warning and traces(town.home, SECRET) == set()
    left = {"name": "Top", "natural": "peak", "ele": "9", "a": "b", "c": "d", "e": "f"}
    assert town.rows("SELECT tags['ele'] FROM features_at_change_set(?) WHERE osm_type = 'node'", ids[0]) == [
        ("9",)
    ]
    for correction, tag in (ids[4], "e"), (ids[3], "c"), (ids[2], "a"), (ids[0], "ele"):
        assert tags() == left
        town.pipeline.withdraw(correction, **SIGNED)
        del left[tag]
    assert tags() == left
    assert_sound(town)


@pytest.mark.parametrize("is_reverted", [True, False])
def test_a_version_that_a_correction_needs_is_refused_with_a_remedy_that_works(town, is_reverted):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN[:2], f"n3 v1 {PLACE}", *TOWN[3:])
    shorter = "w1 v2 Thighway=path,name=Lane Nn2,n4"
    town.apply(shorter, *(["n3 v2 dD"] if is_reverted else []))
    revert = town.pipeline.revert(sequence=1, **SIGNED).change_set_id
    if not is_reverted:  # the corrected way keeps the node that upstream deletes later
        town.apply("n3 v2 dD")
    with pytest.raises(BadInput, match="still in use") as refusal:
        town.pipeline.redact("n3", version=1, actor="me")
    assert "Withdraw that correction" in refusal.value.remedy
    town.pipeline.withdraw(revert, **SIGNED)
    town.pipeline.redact("n3", version=1, actor="me")
    assert traces(town.home, DIGITS) == set()


@pytest.mark.slow
def test_a_forgotten_name_is_in_no_byte_and_does_not_come_back(abused, tmp_path):
    town = abused
    town.pipeline.edit("w1", set={"note": "x"}, actor="me", note=f"After {NAME}'s edit")
    assert "no mapper" in run(town.home, "forget", "--mapper", NAME.lower(), "--actor", "me", code=3).stderr
    town.pipeline.hold(sequence=99, note=f"{NAME} vandalises")
    result = town.pipeline.forget(mapper=NAME, actor="me", note=f"{NAME} asked")
    left = {"osm.duckdb", "published/osm.duckdb"}  # they have a longer word
    assert {each.partition(":")[0] for each in traces(town.home, NAME)} == left
    assert result.backups == [tmp_path / "after"]
    comments = "SELECT comment, hashtags FROM osm_changeset ORDER BY osm_changeset"
    assert town.rows(comments) == [
        ("Hello #[forgotten]", []),
        (f"Reverting [forgotten], [forgotten], not {NAME}s #peaks", ["#peaks"]),
    ]
    town.pipeline.changesets(dump(town, (9, NAME, "Mine"), (10, "ann", f"As #{NAME} did"), (60, NAME, NAME)))
    town.announce(*by(NAME, 9, "n1 v4 dD"), *by("ann", 10, "n3 v3 x2 y2"))
    town.pipeline.update()
    edits = town.rows("SELECT osm_changeset, mapper FROM element_edit WHERE osm_changeset > 0 ORDER BY 1")
    assert edits == [(7, None), (8, "ann"), (9, None), (10, "ann")]
    assert town.rows(comments)[2:] == [("Mine", []), ("As #[forgotten] did", [])]
    assert {each.partition(":")[0] for each in traces(town.home, NAME)} <= {*left, "published/.spare"}
    assert town.pipeline.forget(mapper=NAME, actor="me").change_sets[0].reason == "redaction"
    assert_sound(town)


def test_several_mappers_are_forgotten_together_or_not_at_all(town):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    escaped = ODD_NAME.replace(" ", "%20%")
    town.apply(*by(NAME, 7, "n2 v2 x1 y1"), *by(escaped, 8, "n3 v2 x2 y1"), *by("ann", 9, "n4 v2 x3 y1"))
    town.pipeline.changesets(
        dump(town, (9, "ann", f"See osm.org/user/Vj.9%20%28x%29%C3%A9 or {ODD_NAME.upper()}"))
    )
    with pytest.raises(BadInput, match="no mapper 'kim'"):
        town.pipeline.forget(mapper=[NAME, "kim"], actor="me")
    assert town.rows("SELECT count(mapper) FROM element_edit") == [(3,)]
    run(town.home, "forget", "--mapper", NAME, "--mapper", ODD_NAME, "--actor", "me")
    town.pipeline.edit("n1", delete=True, note=f"Made up by {NAME}", actor="me")
    assert traces(town.home, NAME, "Vj.9") == set()
    assert town.rows("SELECT list(mapper) FILTER (mapper NOT NULL) FROM element_edit") == [(["ann"],)]
    assert town.rows("SELECT count(*) FROM change_set WHERE reason = 'redaction'") == [(1,)]


@pytest.mark.parametrize("policy", ["pseudonymise", pytest.param("drop", marks=pytest.mark.slow)])
def test_the_cache_has_no_names_that_the_store_must_not(town, policy):
    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    with serve(town.folder) as server:
        town.pipeline.switch_feed(f"{server.url}/feed")
        town.pipeline.changesets(dump(town, (7, NAME, "Early"), (50, NAME, "Elsewhere")))
        town.announce(*by(NAME, 7, "n2 v2 x1 y1"))
        town.pipeline.impact(sequence=1)
        assert len(traces(town.home, NAME)) == 2  # the diff and the waiting changesets
        town.configure(f'{NO_PRODUCTS}history.mappers = "{policy}"')
        town.pipeline.impact(sequence=1)
        assert traces(town.home, NAME) == set()
        town.pipeline.changesets(dump(town, (8, NAME, "Late"), (51, NAME, "Elsewhere")))
        town.announce(*by(NAME, 8, "n2 v3 x1 y2"))
        town.pipeline.update()
        wrong = town.file(".osm", *by(NAME, 9, "n99 v1 Tshop=tea x0 y0"))
        run(town.home, "load", f"{server.url}/{wrong.name}", "--sequence", 2, code=5)
    assert traces(town.home, NAME) == set()
    kept = town.rows("SELECT mapper FROM element_edit UNION ALL SELECT mapper FROM osm_changeset")
    assert len(kept) == 4 and len({*kept}) == 1 and (kept[0] == (None,)) == (policy == "drop")
