"""Dagster's private parts are used in one module. The tests of sensors and jobs run all of that module."""

import re
from pathlib import Path

import dagster as dg
import sqlalchemy
from dagster._annotations import is_public

import osm_pipeline
from osm_pipeline.orchestration import private_api


def test_no_other_module_reaches_into_dagster():
    files = [
        file for file in Path(osm_pipeline.__file__).parent.rglob("*.py") if file.name != "private_api.py"
    ]
    source = "\n".join(file.read_text() for file in files)
    assert not re.findall(r"dagster\w*\._\w+|asset_layer", source)
    used = set(re.findall(r"(?<!orchestration\.)\binstance\.(\w+)", source))
    assert "get_run_records" in used
    assert {name for name in used if not is_public(getattr(dg.DagsterInstance, name))} == set()


def test_ten_thousand_partitions_are_deleted_in_one_statement_and_no_others_with_them(tmp_path):
    keys, statements = [f"{number:09d}" for number in range(10_001)], []

    def note(connection, cursor, statement, *rest):
        statements.append(statement)

    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        instance.add_dynamic_partitions("ours", keys)
        instance.add_dynamic_partitions("theirs", keys[:2])
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note)
        try:
            private_api.delete_partitions(instance, "ours", keys[:-1])
        finally:
            sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note)
        assert [instance.get_dynamic_partitions(name) for name in ("ours", "theirs")] == [keys[-1:], keys[:2]]
    assert sum(statement.startswith("DELETE") for statement in statements) == 1
