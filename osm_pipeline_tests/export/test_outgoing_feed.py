"""The replication folder that other tools follow."""

import re
import shutil
import subprocess
import time
from datetime import timedelta

import pytest
from osmium.replication.server import ReplicationServer

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.errors import UsageError
from osm_pipeline.export.output_file import destination
from osm_pipeline.operations import outgoing_feed
from osm_pipeline.sources.replication.state import parse_state
from osm_pipeline_tests.export.osm_files import applied, elements_in, header_of, pbf
from osm_pipeline_tests.feed_server import serve
from osm_pipeline_tests.needs import program, shared
from osm_pipeline_tests.postgres import query, running_postgres
from osm_pipeline_tests.small_limits import compact
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN

pytestmark = pytest.mark.slow

OUTGOING = f'{NO_PRODUCTS}[replication]\nfolder = "outgoing"\n'


@pytest.fixture
def folder(town, monkeypatch):
    monkeypatch.setattr(outgoing_feed, "first_sequence", lambda: 0)
    town.configure(OUTGOING)
    town.load(*TOWN)
    town.pipeline.refresh()
    return town.home.path / "outgoing"


def move(town, x):
    town.announce(f"n2 v{town.sequence + 2} x{x} y0")
    return town.pipeline.update().warnings


def names_in(folder):
    return sorted(file.name for file in (folder / "000" / "000").iterdir())


def alerts(town):
    return town.pipeline.status().alerts(timedelta(days=99))


def test_pyosmium_follows_it_from_an_extract(town, folder):
    with serve(folder) as server:
        town.configure(f'{OUTGOING}url = "{server.url}"')
        move(town, 5)
        extract = pbf(town.home, town.folder / "start.osm.pbf")
        assert header_of(extract) == (server.url, "1", "2024-01-02T00:00:00Z")
        town.announce("n3 v2 x6 y6")
        assert move(town, 7) == []  # two change sets, and one publication
        town.pipeline.edit("way/1", set={"name": "Alley"}, actor="steward")
        town.pipeline.refresh()
        with ReplicationServer(server.url) as client:
            assert client.apply_diffs_to_file(str(extract), str(town.folder / "end.osm.pbf"), 2) == (3, 3)
    now = elements_in(pbf(town.home, town.folder / "now.osm.pbf"))
    assert elements_in(town.folder / "end.osm.pbf") == now and now["w1"][0]["name"] == "Alley"


def test_only_what_readers_see_goes_out(town, folder):
    town.announce("n2 v2 x5 y0")
    town.pipeline.update(no_publish=True)
    assert names_in(folder) == ["000.state.txt"]
    town.pipeline.update()
    assert list(elements_in(folder / "000/000/001.osc.gz")) == ["n2"]


def test_a_sequence_stands_once_its_own_state_file_is_there(town, folder):
    head = (folder / "state.txt").read_bytes()
    move(town, 5)
    first = (folder / "000/000/001.osc.gz").read_bytes()
    (folder / "state.txt").write_bytes(head)  # as a kill between the two state files leaves it
    move(town, 6)
    assert (folder / "000/000/001.osc.gz").read_bytes() == first
    assert (folder / "state.txt").read_text().startswith("sequenceNumber=2\n")


def test_each_diff_has_a_later_time_and_a_higher_version(town, folder):
    def correct(name):
        town.pipeline.edit("node/2", set={"name": name}, actor="steward")

    move(town, 5)
    move(town, 6)
    town.sequence = 0  # an older extract, with an earlier time and version
    town.load(*TOWN)
    town.pipeline.refresh()
    move(town, 7)
    correct("A")
    correct("B")
    compact(town)
    correct("C")
    versions = [elements_in(file, versions=True)["n2"][2] for file in sorted(folder.glob("*/*/*.osc.gz"))]
    times = [parse_state(file.read_bytes(), "").timestamp for file in sorted(folder.glob("*/*/*.state.txt"))]
    assert versions[:2] == [2, 3] and len(versions) == 7
    assert versions == sorted({*versions}) and times == sorted({*times})


def test_old_sequences_are_removed(town, folder):
    for x in (5, 6):
        move(town, x)
    town.configure(f"{OUTGOING}keep = 1")
    move(town, 7)
    assert names_in(folder) == ["003.osc.gz", "003.state.txt"]


def test_it_stops_after_a_restore_even_once_the_store_has_caught_up(town, folder, export):
    town.pipeline.backup(town.folder / "backup")
    move(town, 5)
    town.pipeline.restore(town.folder / "backup", force=True)
    (warning,) = [each for each in move(town, 6) if "outgoing" in each]
    assert "restored from a backup" in warning and warning in alerts(town)
    assert names_in(folder) == ["000.state.txt", "001.osc.gz", "001.state.txt"]
    assert "restored from a backup" in export(town.home, "pbf", town.folder / "out.osm.pbf", exit_code=4)
    town.configure(OUTGOING.replace("outgoing", "second"))
    town.pipeline.update()
    assert warning not in alerts(town) and (folder.with_name("second") / "state.txt").exists()


def test_a_folder_that_is_lost_starts_again_after_a_gap(town, monkeypatch):
    def head():
        return parse_state((town.home.outgoing_folder / "state.txt").read_bytes(), "").sequence

    town.configure(OUTGOING)
    town.load(*TOWN)
    town.pipeline.refresh()
    move(town, 5)
    followed, later = head(), time.time() + 60
    shutil.rmtree(town.home.outgoing_folder)
    monkeypatch.setattr(time, "time", lambda: later)
    move(town, 6)
    assert head() > followed + 1
    with pytest.raises(UsageError, match="own files"):
        destination(town.home, town.home.outgoing_folder / "state.txt")


@pytest.mark.parametrize("head", ["kept", "lost"])
def test_another_feed_is_never_written_to(town, folder, head):
    shutil.rmtree(folder)
    shutil.copytree(town.feed, folder)
    if head == "lost":
        (folder / "state.txt").unlink()
    before = names_in(folder)
    (warning,) = move(town, 5)
    assert "a new, empty folder" in warning and names_in(folder) == before


def test_a_folder_that_cannot_be_written_holds_up_nothing_and_misses_nothing(town, folder):
    (folder / "000").rename(aside := town.folder / "aside")
    (folder / "000").touch()
    (warning,) = move(town, 5)
    assert "Cannot write in" in warning and town.pipeline.status().published_sequence == 1
    (folder / "000").unlink()
    aside.rename(folder / "000")
    assert town.pipeline.update().warnings == [] and alerts(town) == []
    assert list(elements_in(folder / "000/000/001.osc.gz")) == ["n2"]


GUARD = """
[[guards.watch]]
tags = { natural = "peak", name = "*" }
changes = ["deleted"]
action = "quarantine"
"""
RENDERED = 'SELECT osm_id, name, "natural", highway, ST_AsText(ST_Normalize(way)) FROM {} ORDER BY 1, 5'


def as_opl(path, metadata="false"):
    command = [program("osmium"), "cat", path, "-f", f"opl,add_metadata={metadata}"]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def sorted_tags(match):
    return ",".join(sorted(match[0].split(","), key=lambda tag: tag.split("=")[0].replace("%20%", " ")))


def test_osm2pgsql_and_osmium_follow_andorra_across_a_quarantine_and_a_revert(tmp_path):
    home, steward = Home(tmp_path / "home"), Pipeline(tmp_path / "home")
    home.path.mkdir()
    home.settings_file.write_text(OUTGOING + GUARD)
    steward.load(shared("andorra/before.osm.pbf"), feed=shared("andorra/updates"))
    start = pbf(home, tmp_path / "start.osm.pbf")
    steward.update(until=25)
    assert steward.status().open_cases >= 5
    steward.update(until=26)
    reverted = steward.revert(sequence=26, actor="steward")
    steward.update()
    corrected = pbf(home, tmp_path / "corrected.osm.pbf")
    diffs = sorted(home.outgoing_folder.glob("*/*/*.osc.gz"))
    assert reverted.elements > 0 and len(diffs) == 4
    assert as_opl(applied(start, *diffs)) == as_opl(corrected)

    with running_postgres() as url:

        def osm2pgsql(prefix, *arguments):
            command = [program("osm2pgsql"), "-d", url, "--slim", "--latlong", "--prefix", prefix, *arguments]
            subprocess.run([*command, "--number-processes=1"], check=True, capture_output=True)

        subprocess.run([program("psql"), url, "-c", "CREATE EXTENSION postgis"], check=True)
        osm2pgsql("followed", start)
        for diff in diffs:
            osm2pgsql("followed", "--append", diff)
        osm2pgsql("fresh", corrected)
        for kind in ("point", "line", "polygon"):
            rows = query(url, RENDERED.format(f"followed_{kind}"))
            assert len(rows) > 1000 and rows == query(url, RENDERED.format(f"fresh_{kind}"))

    steward.accept(all=True, actor="steward")
    steward.withdraw(reverted.change_set_id, actor="steward")
    end, after = pbf(home, tmp_path / "end.osm.pbf"), tmp_path / "after.opl"
    assert as_opl(applied(start, *sorted(home.outgoing_folder.glob("*/*/*.osc.gz")))) == as_opl(end)
    # The store does not keep the order of tags.
    after.write_text(re.sub(r"(?<= T)\S+", sorted_tags, as_opl(shared("andorra/after.osm.pbf"), "version")))
    assert as_opl(end, "version") == as_opl(after, "version")
