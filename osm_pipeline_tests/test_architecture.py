"""The rules of docs/architecture.md that import-linter cannot see."""

import re
from collections import defaultdict
from pathlib import Path

import osm_pipeline

PACKAGE = Path(osm_pipeline.__file__).parent
SOURCES = {
    str(file.relative_to(PACKAGE)): file.read_text(encoding="utf-8")
    for file in PACKAGE.rglob("*")
    if file.suffix in (".py", ".html", ".js")
}
WRITE = r'(?:INSERT (?:OR \w+ )?INTO|UPDATE|DELETE FROM|TRUNCATE|\.append\()\s*"?([a-z][\w.]+)'


def test_one_module_writes_each_table(town):
    town.load("n1 v1 Tshop=tea x0 y0")
    sql = "SELECT replace(schema_name || '.' || table_name, 'main.', '') FROM duckdb_tables()"
    tables, writers = {name for (name,) in town.rows(sql)}, defaultdict(set)
    for file, text in SOURCES.items():
        for table in tables.intersection(re.findall(WRITE, text)):
            writers[table].add(file)
    writers["internal.watermark"].remove("store/schema.py")  # a migration
    assert len(writers) > 25
    assert {table: files for table, files in writers.items() if len(files) > 1} == {}


def test_the_faces_name_no_internal_table():
    faces = ("cli/", "web/", "service/", "orchestration/", "pipeline.py", "reader.py")
    naming = {file for file, text in SOURCES.items() if re.search(r"\binternal\.\w", text)}
    assert naming and [file for file in naming if file.startswith(faces)] == []


def test_only_the_writer_drafts_a_change_set():
    assert [file for file, text in SOURCES.items() if re.search(r"\bDraft\(", text)] == ["ingest/writer.py"]
