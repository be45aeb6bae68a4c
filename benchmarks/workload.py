"""Builds a large workload from a small extract and its feed, by copying both on a grid.

There are three feeds, which all start from the extract. `updates` has diffs made of the source's real diffs,
then diffs scattered evenly over all copies, and one large diff. `tiny` has diffs of a few neighbouring
elements. `minutely` has a day of diffs, each of them some real diffs in as many different copies.
"""

import math
import random
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import osmium

from osm_pipeline._util.files import atomic_write
from osm_pipeline.sources.replication.transport import diff_path

REAL = range(1, 21)
SCATTERED = range(21, 41)
LARGE = 41
DIFF_ELEMENTS = 3_100
LARGE_DIFF_ELEMENTS = 300_000
TINY, TINY_DIFF_ELEMENTS = range(1, 101), 20
MINUTES, EDITS_A_MINUTE = range(1, 1441), 3
ID_RUN = 32  # consecutive ids that stay together in one copy
_MOST_DEGREES_HIGH = 45
START = datetime(2030, 1, 1, tzinfo=UTC)

PARSE = """
    SELECT $sequence AS sequence,
           strpos('nwr', f[1][1]) AS kind, f[1][2:]::BIGINT AS id, f[2][2:]::INT AS version,
           f[3] AS visible, f[4][2:]::INT AS changeset, try_cast(f[5][2:] AS TIMESTAMP) AS edited,
           f[6][2:]::INT AS uid, f[7] AS mapper, f[8] AS tags,
           if(kind = 1, try_cast(f[9][2:] AS DOUBLE), NULL) AS lon, try_cast(f[10][2:] AS DOUBLE) AS lat,
           list_filter(string_split(if(kind > 1, f[9][2:], ''), ','), lambda r: r <> '') AS refs
    FROM (SELECT string_split(line, ' ') AS f
          FROM read_csv($path, columns = {line: VARCHAR}, delim = '\t', quote = '', header = false,
                        auto_detect = false))
"""

# Each copy has its own scale, clock, names, ids and versions, so that copies do not compress together.
RENDER = """
    SELECT string_agg(concat(
        'nwr'[kind], copied_id(id, copy, shift[kind]), ' v', version + hash(id, copy) % 4, ' ', visible,
        ' c', if(changeset = 0, 0, changeset + hash(changeset, copy) % 100000),
        ' t', strftime(edited - to_seconds(hash(edited, copy) % 100000), '%Y-%m-%dT%H:%M:%SZ'),
        ' i', if(uid = 0, 0, uid + copy * 100_000), ' ', mapper, if(uid = 0, '', '_' || copy),
        ' ', regexp_replace(tags, '([T,]name=[^,]*)', '\\1_' || copy),
        CASE kind
            WHEN 1 THEN concat(' x', (west + (lon - source_west) * scale)::DECIMAL(10, 7),
                               ' y', (south + (lat - source_south) * scale)::DECIMAL(10, 7))
            WHEN 2 THEN ' N' || array_to_string(
                list_transform(refs, lambda r: 'n' || copied_id(r[2:]::BIGINT, copy, shift[1])), ',')
            ELSE ' M' || array_to_string(list_transform(refs, lambda r: concat(
                r[1], copied_id(split_part(r, '@', 1)[2:]::BIGINT, copy, shift[strpos('nwr', r[1])]),
                '@', split_part(r, '@', 2))), ',')
        END, chr(10)), '' ORDER BY kind, copied_id(id, copy, shift[kind]))
    FROM ({elements}) JOIN grid USING (copy)
"""

_EDITED = """* REPLACE (version + 1 AS version, lon + 0.00001 AS lon,
                        if(kind = 1, tags, tags || if(tags = 'T', '', ',') || 'ref:bench=1') AS tags)"""
# osm2pgsql wants one version of an element in a diff.
_LAST_VERSIONS = """SELECT * FROM {} QUALIFY 1 = row_number() OVER (
                        PARTITION BY copy, kind, id ORDER BY version DESC, sequence DESC)"""


@dataclass(frozen=True)
class Workload:
    folder: Path

    @property
    def extract(self) -> Path:
        return self.folder / "before.osm.pbf"

    def feed(self, name: str = "updates") -> Path:
        return self.folder / name

    def diff(self, sequence: int, feed: str = "updates") -> Path:
        return self.feed(feed) / diff_path(sequence)


def build(extract: Path, diffs: list[Path], copies: int, folder: Path, *feeds: str) -> Workload:
    """Writes the extract and these feeds into `folder`, except those that are there already."""
    workload = Workload(folder)
    missing = [name for name in feeds if not (workload.feed(name) / "state.txt").exists()]
    with duckdb.connect() as db:
        if missing or not workload.extract.exists():
            _read_source(db, [extract, *diffs])
            _lay_out_grid(db, copies)
        if not workload.extract.exists():
            with atomic_write(workload.extract) as temporary:
                _write(db, osmium.io.File(temporary, "pbf"), _extract_chunks(db))
        for name in missing:
            shutil.rmtree(workload.feed(name), ignore_errors=True)
            state = write_state(workload.diff(0, name), 0)
            make = {"updates": _diffs, "tiny": _tiny_diffs, "minutely": _minutely_diffs}[name]
            for sequence, elements in enumerate(make(db, copies), start=1):
                state = write_state(workload.diff(sequence, name), sequence)
                _write(db, osmium.io.File(workload.diff(sequence, name)), iter([elements]))
            (workload.feed(name) / "state.txt").write_text(state)
    return workload


def _read_source(db: duckdb.DuckDBPyConnection, files: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        opl = f"{scratch}/source.opl"
        for sequence, file in enumerate(files):
            with osmium.SimpleWriter(opl, overwrite=True) as writer:
                osmium.apply(file, writer)
            verb = "INSERT INTO source" if sequence else "CREATE TABLE source AS"
            db.execute(verb + PARSE, {"sequence": sequence, "path": opl})


def _lay_out_grid(db: duckdb.DuckDBPyConnection, copies: int) -> None:
    db.execute(f"""
        CREATE MACRO copied_id(id, copy, shift) AS
            ((id // {ID_RUN} + shift) * {copies} + copy) * {ID_RUN} + id % {ID_RUN}
    """)
    # Stray nodes would make each copy as large as a continent.
    db.execute("""
        UPDATE source SET lon = least(greatest(lon, west), east), lat = least(greatest(lat, south), north)
        FROM (SELECT min(lon) AS west, min(lat) AS south, max(lon) AS east, max(lat) AS north
              FROM source, (SELECT median(lon) AS x, median(lat) AS y FROM source)
              WHERE abs(lon - x) < 3 AND abs(lat - y) < 6)
        WHERE lon NOT NULL
    """)
    ((height,),) = db.execute("SELECT max(lat) - min(lat) FROM source").fetchall()
    side = max(math.ceil(math.sqrt(copies)), math.ceil(copies / max(1, _MOST_DEGREES_HIGH // height)))
    db.execute(
        """
        CREATE TABLE grid AS
        SELECT copy, source_west, source_south, 1 - (copy * 37 % 100) / 1000 AS scale,
               source_west + copy % $side * width * 1.02 AS west,
               source_south - copy // $side * height * 1.02 AS south,
               list_transform(runs, lambda n: (hash(copy) % 1000)::BIGINT * n // 10_000) AS shift
        FROM range($copies) AS copies(copy),
             (SELECT [coalesce(max(id) FILTER (kind = 1), 0) // $run,
                 coalesce(max(id) FILTER (kind = 2), 0) // $run,
                      coalesce(max(id) FILTER (kind = 3), 0) // $run] AS runs FROM source),
             (SELECT min(lon) AS source_west, max(lon) - min(lon) AS width,
                     min(lat) AS source_south, max(lat) - min(lat) AS height FROM source)
        """,
        {"copies": copies, "run": ID_RUN, "side": side},
    )


def _extract_chunks(db: duckdb.DuckDBPyConnection) -> Iterator[str]:
    """Queries for the extract in id order, each for about a million elements and references."""
    starts = db.execute(f"""
        WITH runs AS (SELECT kind, id // {ID_RUN} AS unshifted, sum(1 + len(refs)) AS weight
                      FROM source WHERE sequence = 0 GROUP BY ALL),
        shifted AS (SELECT kind, unshifted + shift[kind] AS run, sum(weight) AS weight
                    FROM runs, grid GROUP BY ALL)
        SELECT kind, min(run) AS first,
               lead(first, 1, 1::BIGINT << 53) OVER (PARTITION BY kind ORDER BY chunk)
        FROM (SELECT kind, run, sum(weight) OVER (ORDER BY kind, run) // 1_000_000 AS chunk FROM shifted)
        GROUP BY kind, chunk ORDER BY kind, chunk
    """).fetchall()
    for kind, first, after in starts:
        yield f"""SELECT source.*, copy FROM source, grid
                  WHERE sequence = 0 AND kind = {kind}
                    AND id // {ID_RUN} >= {first} - shift[{kind}]
                    AND id // {ID_RUN} < {after} - shift[{kind}]"""


def _diffs(db: duckdb.DuckDBPyConnection, copies: int) -> Iterator[str]:
    """The query behind each diff. Real diffs go to one copy after another, each in its own order."""
    sequences = db.execute("SELECT DISTINCT sequence FROM source WHERE sequence > 0 ORDER BY 1").fetchall()
    unused = iter([(copy, sequence) for copy in range(copies) for (sequence,) in sequences])

    def real(size: int) -> str:
        db.execute("CREATE OR REPLACE TABLE picked AS SELECT *, 0 AS copy FROM source LIMIT 0")
        for copy, sequence in unused:
            db.execute("INSERT INTO picked SELECT *, ? FROM source WHERE sequence = ?", [copy, sequence])
            if db.execute("SELECT count(DISTINCT (copy, kind, id)) FROM picked").fetchall()[0][0] >= size:
                break
        return _LAST_VERSIONS.format("picked")

    for _ in REAL:
        yield real(DIFF_ELEMENTS)
    db.execute(f"""
        CREATE TABLE scattered AS
        SELECT {_EDITED},
               hash(kind, id, copy) % {len(SCATTERED)} AS part
        FROM (SELECT source.*, copy FROM source, grid
              WHERE (kind, id) NOT IN (SELECT (kind, id) FROM source WHERE sequence > 0)
              ORDER BY hash(id, copy) LIMIT {int(DIFF_ELEMENTS * len(SCATTERED) * 1.06)})
    """)
    for part in range(len(SCATTERED)):
        yield f"SELECT * FROM scattered WHERE part = {part}"
    yield real(LARGE_DIFF_ELEMENTS)


def _tiny_diffs(db: duckdb.DuckDBPyConnection, copies: int) -> Iterator[str]:
    """Each edits elements with consecutive ids, as one upload leaves them, somewhere in one copy."""
    elements = db.execute("SELECT count(*) FROM source WHERE sequence = 0").fetchall()[0][0]
    for number in TINY:
        yield f"""SELECT {_EDITED}, {number * 37 % copies} AS copy FROM source WHERE sequence = 0
                  ORDER BY kind, id
                  LIMIT {TINY_DIFF_ELEMENTS} OFFSET {elements * (number - 1) // len(TINY)}"""


def _minutely_diffs(db: duckdb.DuckDBPyConnection, copies: int) -> Iterator[str]:
    """Several copies at once get the real diffs in their order, and then others do, all day long."""
    real = [n for (n,) in db.execute("SELECT DISTINCT sequence FROM source ORDER BY 1").fetchall()][1:]
    order = random.Random(0).sample(range(copies), copies)
    for minute in range(len(MINUTES)):
        steps = {
            lane: divmod(minute + lane * len(real) // EDITS_A_MINUTE, len(real))
            for lane in range(EDITS_A_MINUTE)
        }
        picks = [
            (order[(turn * EDITS_A_MINUTE + lane) % copies], real[step])
            for lane, (turn, step) in steps.items()
        ]
        yield _LAST_VERSIONS.format(
            f"(SELECT source.*, copy FROM source JOIN (VALUES {str(picks)[1:-1]}) AS _(copy, sequence) "
            "USING (sequence))"
        )


def _write(db: duckdb.DuckDBPyConnection, target: osmium.io.File, queries: Iterator[str]) -> None:
    header = osmium.io.Header()
    header.set("osmosis_replication_sequence_number", "0")
    header.set("osmosis_replication_timestamp", f"{START:%Y-%m-%dT%H:%M:%SZ}")
    with osmium.SimpleWriter(target, header=header) as writer:
        for elements in queries:
            if text := db.execute(RENDER.format(elements=elements)).fetchall()[0][0]:
                osmium.apply(osmium.io.FileBuffer(text.encode(), "opl"), writer)


def write_state(diff: Path, sequence: int) -> str:
    state = f"sequenceNumber={sequence}\ntimestamp={START + timedelta(hours=sequence):%Y-%m-%dT%H:%M:%SZ}\n"
    diff.parent.mkdir(parents=True, exist_ok=True)
    diff.with_name(diff.name.replace(".osc.gz", ".state.txt")).write_text(state)
    return state
