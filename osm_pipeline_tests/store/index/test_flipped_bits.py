"""No damaged byte of the index becomes data, even if its file's size and time are as they were."""

import os
import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

from osm_pipeline import Pipeline
from osm_pipeline._util import checked_arrays, checksums
from osm_pipeline._util.mapped_arrays import map_arrays, write_arrays
from osm_pipeline_tests.small_limits import small_limits

STREETS = 600


def street(number, version=1, kind="street"):
    name = f"High{kind}{number}".ljust(200, "-")
    return f"w{number} v{version} Thighway=path,name={name} Nn{2 * number},n{2 * number + 1}"


def flip(file, at):
    stat = file.stat()
    with file.open("r+b") as stream:
        byte = stream.read()[at]
        stream.seek(at)
        stream.write(bytes([byte ^ 4]))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def spoil(town, index, text):
    (file,) = town.home.index.glob(f"{index}-*.arrow")
    flip(file, file.read_bytes().index(text))
    return file


@pytest.fixture
def pipeline(town):
    """The later half of the streets is in a file of recent elements."""
    town.configure("tiles.enabled = false\nneighbours.enabled = false\nstatistics.ranking = false")
    nodes = [f"n{n} v1 x{n / 1000} y0" for n in range(2, 2 * STREETS + 2)]
    with small_limits(compact_at=10_000):
        town.load(*nodes, *map(street, range(1, STREETS + 1)))
        town.apply(*(street(n, 2, "road") for n in range(STREETS // 2, STREETS + 1)))
        town.apply("n9999 v1 x1 y1")
        yield Pipeline(town.home.path)


def test_an_update_checks_the_pages_that_it_reads_and_reconcile_checks_the_rest(town, pipeline, caplog):
    for index, number, name in (("recent-elements", 450, "Highroad450"), ("elements", 150, "Highstreet150")):
        file = spoil(town, index, name.encode())
        town.announce(f"n2 v{town.sequence} x0.002 y0.00{town.sequence}")
        pipeline.update()
        assert file.exists()  # an edit elsewhere has not read the whole file

        town.announce("n9999 v9 x1 y1")
        town.announce(f"n{2 * number} v2 x{2 * number / 1000} y0.001")
        assert [each.sequence for each in pipeline.update().change_sets] == [town.sequence - 1, town.sequence]
        assert town.get(f"w{number}", "[rtrim(name, '-'), north::VARCHAR]") == [name, "0.001"]
        assert f"{file} was damaged" in caplog.text

    for deep in (False, True):
        file = spoil(town, "elements", b"Highstreet77")
        assert pipeline.reconcile(deep=deep).passed and f"{file} was damaged" in caplog.text
        town.apply(f"n154 v{2 + deep} x0.154 y0.00{1 + deep}")
        assert town.get("w77", "name").startswith("Highstreet77")


def test_a_flipped_digit_in_the_manifest_hides_no_recent_edit(town, pipeline):
    manifest = town.home.index / "manifest.json"
    text = manifest.read_bytes()
    town.apply("n900 v2 x0.9 y0.001")
    # Its file of recent elements now seems to cover that change set too.
    at = text.index(b'"end":', text.index(b'"recent-elements"')) + len(b'"end":')
    manifest.write_bytes(text[:at] + b"7" + text[at + 1 :])
    town.announce("n901 v2 x0.901 y0.002")
    pipeline.update()
    assert town.wkt("w450") == "LINESTRING (0.9 0.001, 0.901 0.002)"


def test_every_read_gives_what_was_written_or_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "PAGE_BYTES", 64)
    monkeypatch.setattr(checked_arrays, "SMALL_PAGES", 0)
    rows, chance = range(1500), random.Random(1)
    written = {
        "keys": pa.array([3 * n for n in rows]),
        "flags": pa.array([n % 3 == 0 if n % 5 else None for n in rows]),
        "refs": pa.array([[n] * (n % 3) if n % 7 else None for n in rows]),
        "tags": pa.array([[("k", f"v{n}")] * (n % 2) for n in rows], pa.map_(pa.string(), pa.string())),
        "bytes": pa.array([b"%d" % n for n in rows], pa.large_binary()),
    }
    write_arrays(file := tmp_path / "arrays", written)
    good, keys, answered = file.read_bytes(), written["keys"].to_numpy(), 0
    for _ in range(300):
        file.unlink(missing_ok=True)
        file.write_bytes(good)
        flip(file, chance.randrange(len(good)))
        with suppress(checksums.DamagedFile):
            content = map_arrays(file)[1]
            wanted = np.array(chance.sample(rows, 60))
            for side in ("left", "right"):
                found = content.numbers("keys").searchsorted(3 * wanted, side)
                assert (found == keys.searchsorted(3 * wanted, side)).all()
            assert (
                content.numbers("keys").reshape(-1, 3)[wanted // 3] == keys.reshape(-1, 3)[wanted // 3]
            ).all()
            for name, values in written.items():
                assert content.take(name, wanted) == values.take(wanted)
            answered += 1
            assert dict(content) == written
    assert 50 < answered < 250
