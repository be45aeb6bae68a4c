"""Publishing patches the copy before last, unless someone may be reading that."""

import os
import subprocess
import sys

import duckdb
import pytest

from osm_pipeline.operations.reading import open_published
from osm_pipeline.store import published
from osm_pipeline.store.file_layout import BLOCK_BYTES, block_start, read_checkpoint
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.export.homes import publish

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux can tell that a file is not in use"
)
NOISE = "CREATE TABLE noise AS SELECT hash(range) AS value FROM range(1_500_000)"  # about 50 blocks


@pytest.fixture
def town(town):
    town.load("n1 v1 Tshop=tea x0 y0")
    return town


def add_a_shop(town):
    """Returns the published file's inode, once its bytes have been found equal to the store's."""
    town.apply(f"n{town.sequence + 2} v1 Tshop=tea x0 y0")
    publish(town.home)
    assert town.home.published_file.read_bytes() == town.home.store_file.read_bytes()
    return town.home.published_file.stat().st_ino


def shops(db):
    return db.value("SELECT count(DISTINCT osm_id) FROM fact_feature")


def test_two_files_take_turns_and_little_of_the_store_is_read(town, monkeypatch):
    town.rows(NOISE)
    monkeypatch.setattr(published, "_VERIFIED_BLOCKS", 0)
    first, second, third = add_a_shop(town), add_a_shop(town), add_a_shop(town)
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *arguments: read.append(arguments[2]) or pread(*arguments))
    assert (third, add_a_shop(town)) == (first, second)
    noise = town.rows("SELECT DISTINCT block_id FROM pragma_storage_info('noise') WHERE block_id >= 0")
    assert read and len({block_start(block) for (block,) in noise} - set(read)) >= 40


@pytest.mark.parametrize("held_by", ["a connection", "a hard link", "another process"])
def test_a_copy_in_use_is_never_touched(town, held_by):
    add_a_shop(town)
    file, link = town.home.published_file, town.folder / "kept.duckdb"
    held = file.read_bytes()
    if held_by == "a connection":
        with open_published(town.home) as db:
            for _ in range(3):
                add_a_shop(town)
            assert shops(db) == 2
    elif held_by == "a hard link":
        link.hardlink_to(file)
        for _ in range(3):
            add_a_shop(town)
        assert link.read_bytes() == held
    else:
        command = ["sh", "-c", 'exec 3< "$0"; echo; read line; cat <&3', file]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            for _ in range(3):
                add_a_shop(town)
            assert reader.communicate(b"\n")[0] == held
    with open_published(town.home) as db:
        assert shops(db) == 5


def test_a_change_that_leaves_a_blocks_checksum_alone_is_published(town, monkeypatch):
    monkeypatch.setattr(published, "_VERIFIED_BLOCKS", 0)
    for _ in range(2):
        add_a_shop(town)
    town.apply("n9 v1 Tshop=tea x0 y0")
    with open_store(town.home) as store:
        block = read_checkpoint(store.raw).metadata_blocks[0]
    # Two equal words cancel out in the checksum. So the spare seems to have this block as the store has it.
    spare, start = town.home.spare_file, block_start(block)
    stale = bytearray(town.home.store_file.read_bytes()[start : start + BLOCK_BYTES])
    stale[-16:] = b"outdated" * 2
    times = spare.stat()
    with spare.open("r+b") as file:
        file.seek(start)
        file.write(stale)
    os.utime(spare, ns=(times.st_atime_ns, times.st_mtime_ns))
    publish(town.home)
    assert town.home.published_file.read_bytes() == town.home.store_file.read_bytes()


@pytest.mark.slow
def test_silent_damage_to_a_copy_is_mended_within_a_few_rounds(town):
    town.rows(NOISE)
    for _ in range(2):
        add_a_shop(town)
    (block,) = town.rows("SELECT max(block_id) FROM pragma_storage_info('noise')")[0]
    spare, times = town.home.spare_file, town.home.spare_file.stat()
    with spare.open("r+b") as file:
        file.seek(block_start(block) + 100)
        file.write(b"rot")
    os.utime(spare, ns=(times.st_atime_ns, times.st_mtime_ns))
    for _ in range(5):
        town.apply()
        publish(town.home)
    assert add_a_shop(town) != add_a_shop(town)


@pytest.mark.slow
def test_checkpoints_that_went_unnoticed_and_a_clients_write_do_no_harm(town, monkeypatch):
    monkeypatch.setattr(published, "_VERIFIED_BLOCKS", 0)
    town.rows(NOISE)
    for _ in range(2):
        add_a_shop(town)
    with open_store(town.home) as store:
        for _ in range(3):
            store.execute(
                "CREATE OR REPLACE TABLE noise AS SELECT hash(value) AS value FROM noise; CHECKPOINT"
            )
    add_a_shop(town)
    with duckdb.connect(town.home.published_file) as client:
        client.execute("UPDATE noise SET value = 0")
    for _ in range(2):
        add_a_shop(town)


@pytest.mark.parametrize("way_back", ["restore", "an older file"])
def test_a_copy_from_an_abandoned_history_is_not_trusted(town, monkeypatch, way_back):
    """Both histories have writes of the same shape, so their files have the same headers."""
    monkeypatch.setattr(published, "_VERIFIED_BLOCKS", 0)
    town.configure("tiles.enabled = false\nneighbours.enabled = false\nstatistics.enabled = false")
    pipeline, home = town.pipeline, town.home
    pipeline.refresh()
    backup = pipeline.backup(town.folder / "backup").path

    def correct(name):
        file = town.file(".osc", f"n1 v1 Tshop=tea,name={name} x0 y0")
        pipeline.apply(file, reason="correction", actor="steward")
        assert home.published_file.read_bytes() == home.store_file.read_bytes()
        return home.store_file.read_bytes()[: block_start(0)]

    headers = correct("Bad")
    if way_back == "restore":
        pipeline.restore(backup, force=True)
    else:
        home.store_file.write_bytes((backup / "osm.duckdb").read_bytes())
        pipeline.refresh()
    assert correct("Fit") == headers or way_back != "restore"
    correct("Now")


def test_patching_can_be_switched_off(town):
    for _ in range(2):
        add_a_shop(town)
    town.configure("publish.patch = false")
    add_a_shop(town)
    assert [file.name for file in town.home.published_file.parent.iterdir()] == ["osm.duckdb"]
