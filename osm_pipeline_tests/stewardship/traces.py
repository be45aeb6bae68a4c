"""Looks for a text in every file of a home: in its bytes, unpacked, and in every value of a database."""

import gzip
import sqlite3
import zlib
from contextlib import closing, suppress

import duckdb

from osm_pipeline._util.quoting import literal

SECRET, NAME = "Qz7xKw", "Vj9xMapper"
PLACE, DIGITS = "x2.3456789 y0.1234567", "3456789"  # a node's place, and what gives it away
_DUCKDB = duckdb.connect(config={"autoinstall_known_extensions": False})


def traces(home, *texts):
    """Each file that has one of the texts in any case, with the table if it is in one."""
    wanted = [text.lower().encode() for text in texts]
    return {
        f"{file.relative_to(home.path)}{part and ':'}{part}"
        for file in home.path.rglob("*")
        if file.is_file()
        for part, content in _contents(file)
        if any(text in content.lower() for text in wanted)
    }


def _contents(file):
    data = file.read_bytes()
    yield "", data
    if data[8:12] == b"DUCK":
        yield from _tables(file)
    elif data.startswith(b"SQLite") and file.suffix == ".mbtiles":
        with closing(sqlite3.connect(file)) as db:
            yield (
                "tiles",
                b"".join(gzip.decompress(tile) for (tile,) in db.execute("SELECT tile_data FROM tiles")),
            )
        yield "packed bytes", b"".join(_gzip_streams(data))
    elif file.suffix == ".gz":
        yield "", gzip.decompress(data)


def _gzip_streams(data):
    """Also those of tiles that were replaced, which stay in the file's free space."""
    start = 0
    while (start := data.find(b"\x1f\x8b\x08", start + 1)) > 0:
        with suppress(zlib.error):
            yield zlib.decompressobj(31).decompress(data[start : start + 4096])


def _tables(file):
    with _DUCKDB.cursor() as db:
        db.execute(f"ATTACH {literal(file)} AS looked_at (TYPE duckdb, READ_ONLY)")
        try:
            sql = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'looked_at'"
            tables = db.execute(sql).fetchall()
            selects = (
                f"SELECT '{table}', string_agg(t::VARCHAR) FROM looked_at.{schema}.{table} AS t"
                for schema, table in tables
            )
            for table, text in db.execute(" UNION ALL ".join(selects)).fetchall():
                yield table, (text or "").encode()
        finally:
            db.execute("DETACH looked_at")


def dump(town, *changesets):
    """A file of OSM changesets, each given as its id, its mapper and its comment."""
    times = 'created_at="2024-01-02T00:00:00Z" closed_at="2024-01-02T01:00:00Z" open="false"'
    elements = (
        f'<changeset id="{id}" user="{mapper}" uid="1" {times}><tag k="comment" v="{comment}"/></changeset>'
        for id, mapper, comment in changesets
    )
    (file := town.folder / "changesets.osm").write_text(f'<osm version="0.6">{"".join(elements)}</osm>')
    return file
