"""The packed forms are part of the store's format, so their bytes are pinned as well as their round trips."""

import numpy as np
import pyarrow as pa
import pytest

from osm_pipeline.model.elements import CONTENT
from osm_pipeline.model.keys import MAX_ID
from osm_pipeline.store.database import Database
from osm_pipeline.store.elements import element_codec, node_codec, packed_refs

EDGE = 1_800_000_000


def test_the_bytes_of_a_node_block():
    records = np.array([[1, -1, 1], [129, -1, 14], [129, 70_000, 300]], np.int32)
    [block] = node_codec.encode(records, np.array([3])).to_pylist()
    assert block.hex() == "10e1f8" + "0201" + "000100" + "00e222022c010000"


@pytest.mark.parametrize("seed", range(5))
def test_node_blocks_come_back_whatever_the_steps(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 65, 200)
    limits = [
        sign * (2**bits + off) for bits in (6, 7, 14, 15, 22, 23) for off in (-1, 0) for sign in (1, -1)
    ]
    places = random.choice([0, EDGE, -EDGE, *limits], (counts.sum(), 2))
    versions = random.choice([0, 1, 14, 15, 16, 255, 2**31 - 1, -(2**31)], (counts.sum(), 1))
    records = np.hstack([places, versions]).astype(np.int32)
    blocks = node_codec.encode(records, counts)
    assert np.array_equal(node_codec.decode(blocks, counts), records)
    assert np.array_equal(
        node_codec.decode(blocks[7:9], counts[7:9]), records[counts[:7].sum() : counts[:9].sum()]
    )


def test_references_come_back_in_order_with_their_repeats():
    refs = [[130, 5, 131, 130], [], [MAX_ID * 10 + 3, 0, 63, 64], [7]]
    packed = packed_refs.pack(pa.table({"refs": refs}))
    assert packed.slice(0, 1).to_pylist() == [{"ref_blocks": [0, 2], "ref_places": [66, 5, 67, 66]}]
    assert packed_refs.unpack(packed)["refs"].to_pylist() == refs
    assert packed_refs.unpack(packed.slice(2))["refs"].to_pylist() == refs[2:]


def test_elements_come_back_from_the_index():
    elements = [
        {"key": 11, "version": 2**31 - 1, "tags": [("name", "茶"), ("", "")], "refs": [], "roles": []},
        {"key": 12, "version": 0, "tags": [], "refs": [MAX_ID, 0, 127, 128, MAX_ID], "roles": []},
        {"key": 13, "version": 1, "tags": [], "refs": [], "roles": []},
        {
            "key": 23,
            "version": 128,
            "tags": [("a", "name")],
            "refs": [MAX_ID * 10 + 3, 12],
            "roles": ["", "a"],
        },
    ]
    encoded, strings = element_codec.encode(pa.Table.from_pylist(elements, CONTENT))
    for rows in ([0, 1, 2, 3], [3, 1], [2]):
        wanted = [elements[row] for row in rows]
        keys = np.array([each["key"] for each in wanted])
        columns = element_codec.decode(keys, encoded.take(rows), strings.take, np.zeros(len(rows), int))
        assert pa.table({"key": keys, **columns}).to_pylist() == wanted


def test_the_views_unpack_references(town):
    far = 2**40 + 1
    town.load(f"w1 v1 Nn130,n5,n{far},n130", f"r1 v1 Mw{far}@a,n5@,w1@b")
    assert town.rows("SELECT position, node_id FROM way_node ORDER BY 1") == [
        (1, 130),
        (2, 5),
        (3, far),
        (4, 130),
    ]
    assert town.rows("SELECT member_type, member_id, role FROM relation_member ORDER BY position") == [
        ("way", far, "a"),
        ("node", 5, ""),
        ("way", 1, "b"),
    ]


def test_a_transaction_does_not_hold_on_to_the_tables_it_was_lent(tmp_path):
    with Database.open(tmp_path / "any.duckdb") as db, db.transaction():
        db.execute("CREATE TABLE sums (total BIGINT)")
        before = pa.total_allocated_bytes()
        for _ in range(20):
            db.execute(
                "INSERT INTO sums SELECT sum(n) FROM lent", lent=pa.table({"n": pa.repeat(1, 125_000)})
            )
        assert pa.total_allocated_bytes() - before < 2_000_000
        assert db.value("SELECT sum(total) FROM sums") == 2_500_000
