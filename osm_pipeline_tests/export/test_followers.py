"""pyosmium 4.3 and Osmosis, as they are, end up with what the store holds."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import osmium
import pytest

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.osm_files import applied, elements_in, header_of
from osm_pipeline_tests.feed_server import serve
from osm_pipeline_tests.needs import missing, program, shared
from osm_pipeline_tests.small_limits import compact
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN
from osm_pipeline_tests.town import day

OLD_PYOSMIUM = Path(sys.prefix) / "pyosmium-4.3"
OUTGOING = f'{NO_PRODUCTS}[replication]\nfolder = "outgoing"\n'


def exported(home, out, *options):
    run(home, "export", "pbf", out, *options)
    return out


def box_of(path):
    with osmium.io.Reader(path, osmium.osm.NOTHING) as reader:
        box = reader.header().box()
    return box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat


def times_in(path):
    return {each.timestamp for each in osmium.FileProcessor(path)}


def pyosmium_up_to_date(file):
    if not OLD_PYOSMIUM.exists():
        missing("pyosmium 4.3 (`make install` puts it in the environment)")
    tool = OLD_PYOSMIUM / "bin" / "pyosmium-up-to-date"
    assert header_of(file)[0].startswith("http://127.0.0.1:")  # or it would ask the planet's server
    environment = {**os.environ, "PYTHONPATH": str(OLD_PYOSMIUM)}
    subprocess.run([sys.executable, tool, "--force-update-of-old-planet", file], env=environment, check=True)
    return elements_in(file)


def osmosis(file, work):
    steps = "--read-replication-interval", f"workingDirectory={work}", "--simplify-change"
    steps += "--read-pbf", file, "--apply-change", "--write-pbf", work / "newer.osm.pbf"
    subprocess.run([program("osmosis"), "-q", *steps], check=True)
    return elements_in((work / "newer.osm.pbf").replace(file))


def test_the_header_has_a_box_and_names_only_a_feed_that_fits_the_file(town):
    out, time = town.folder / "out.osm.pbf", "2024-01-02T00:00:00Z"
    town.configure(NO_PRODUCTS)
    town.load(*TOWN[:4], "n5 v1 x-1 y-2", *TOWN[4:])
    town.announce("n6 v1 x4 y3")
    town.pipeline.update()
    assert header_of(exported(town.home, out)) == ("", "1", time)
    assert box_of(out) == (-1, -2, 4, 3) and times_in(out) == {datetime(2004, 8, 9, tzinfo=UTC), day(1)}
    assert box_of(exported(town.home, out, "--bbox", "1,-1,2,1")) == (1, -1, 2, 1)
    assert times_in(out) == {day(1)}

    with serve(town.feed) as server:
        town.pipeline.load(town.extract(*TOWN), feed=server.url, region="0.5,-1,3,0.5", actor="steward")
    assert header_of(exported(town.home, out)) == ("", "", time) and box_of(out) == (0.5, -1, 3, 0.5)

    town.configure(f'{OUTGOING}url = "http://ann:secret@127.0.0.1:9/diffs"')
    town.pipeline.refresh()
    assert header_of(exported(town.home, out))[0] == "http://127.0.0.1:9/diffs"
    town.configure(OUTGOING)
    town.pipeline.refresh()
    assert "replication.url" in run(town.home, "export", "pbf", out).stderr
    assert header_of(out)[0] == "" and header_of(out)[1]


@pytest.mark.slow
def test_pyosmium_and_osmosis_follow_changes_that_bring_no_new_version_or_time(town):
    def follow(by_osmosis=True):
        expected = elements_in(exported(town.home, town.folder / "now.osm.pbf"))
        assert pyosmium_up_to_date(first) == expected
        assert not by_osmosis or osmosis(second, work) == expected
        return expected

    steward, signed, work = town.pipeline, {"actor": "steward"}, town.folder / "work"
    (folder := town.home.path / "outgoing").mkdir(parents=True)
    work.mkdir()
    with serve(folder) as server:
        town.configure(f'{OUTGOING}url = "{server.url}"')
        town.load(*TOWN[:4], "n5 v1 Tshop=tea x5 y5", TOWN[4])
        steward.refresh()
        shutil.copy(folder / "state.txt", work)
        (work / "configuration.txt").write_text(f"baseUrl={server.url}\nmaxInterval=0\n")
        first, second, late = (exported(town.home, town.folder / f"{n}.osm.pbf") for n in range(3))

        deletion = steward.edit("node/1", delete=True, **signed).change_sets[0]
        assert "n1" not in follow()
        steward.withdraw(deletion.change_set_id, **signed)
        for name in ("B", "A"):
            steward.edit("node/1", set={"name": name}, **signed)
        compact(town)
        steward.edit("node/1", set={"name": "D"}, **signed)
        steward.edit("node/5", set={"name": "Tea"}, **signed)
        steward.edit("node/5", delete=True, **signed)
        town.announce("w1 v2 Thighway=path Nn2,n4", "n3 v2 dD", "n7 v1 Tshop=tea x7 y7")
        steward.update()
        revert = steward.revert(sequence=1, **signed)
        assert list(follow(by_osmosis=False)) == ["n1", "n2", "n3", "n4", "w1"]
        steward.withdraw(revert.change_set_id, **signed)
        assert list(expected := follow()) == ["n1", "n2", "n4", "n7", "w1"]
        assert pyosmium_up_to_date(late) == expected


@pytest.mark.slow
def test_geofabriks_deletes_win_over_an_export(tmp_path):
    home, after = Home(tmp_path), elements_in(shared("monaco/after.osm.pbf"))
    home.settings_file.write_text(NO_PRODUCTS)
    with serve(feed := shared("monaco/updates")) as server:
        Pipeline(tmp_path).load(shared("monaco/before.osm.pbf"), feed=server.url)
        start = exported(home, tmp_path / "start.osm.pbf")
        assert elements_in(start).keys() - after.keys()
        assert elements_in(applied(start, *sorted(feed.glob("*/*/*.osc.gz")))) == after
        assert pyosmium_up_to_date(start) == after
