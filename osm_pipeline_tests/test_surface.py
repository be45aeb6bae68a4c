"""Pins the public surface. Add lines to surface.txt freely; removing or changing one breaks a promise."""

import inspect
from pathlib import Path

import click
import msgspec

import osm_pipeline
from osm_pipeline.cli import cli
from osm_pipeline.config.settings import Settings
from osm_pipeline.errors import PipelineError
from osm_pipeline.export.sync.result import SyncedTable, SyncResult
from osm_pipeline.lineage.change_sets import ChangeSet
from osm_pipeline.operations.impact import Impact
from osm_pipeline.operations.results import (
    BackupResult,
    ChangesetsResult,
    ReconcileResult,
    RemovalResult,
    RevertResult,
    UpdateResult,
    WriteResult,
)
from osm_pipeline.operations.status import Status
from osm_pipeline.products.refresh.refreshed import Refreshed
from osm_pipeline.reader import NetChanges
from osm_pipeline.spatial import nearby
from osm_pipeline.spatial.declarations import FUNCTIONS as SPATIAL
from osm_pipeline.spatial.declarations import MACROS
from osm_pipeline.stewardship.cases import Case
from osm_pipeline.stewardship.findings import Edit, Finding
from osm_pipeline.stewardship.holds import Hold
from osm_pipeline.stewardship.revert import Conflict
from osm_pipeline_tests.command import run

PINNED = Path(__file__).with_name("surface.txt")
FUNCTIONS = ("build_definitions", "product")
RESULTS = (
    WriteResult,
    UpdateResult,
    BackupResult,
    ReconcileResult,
    Status,
    Impact,
    Hold,
    ChangeSet,
    Refreshed,
    *(RevertResult, Conflict, Case, Finding, Edit, ChangesetsResult, RemovalResult),
    *(SyncResult, SyncedTable, NetChanges),
)


def is_property(member):
    return isinstance(member, property)


def command_line():
    for name in cli.list_commands(click.Context(cli)):
        yield f"command {name}"
        for parameter in cli.get_command(click.Context(cli), name).params:
            for flag in parameter.opts:
                yield f"command {name} {flag}"
                yield from (
                    f"command {name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ())
                )


def settings(shape=Settings, prefix=""):
    for field in msgspec.structs.fields(shape):
        yield f"setting {prefix}{field.encode_name}"
        for inner in (field.type, *getattr(field.type, "__args__", ())):
            if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
                yield from settings(inner, f"{prefix}{field.encode_name}.")


def python_names():
    yield from (f"python {name}" for name in osm_pipeline.__all__)
    members = {
        f"{owner.__name__}.{name}": member
        for owner in (osm_pipeline.Reader, osm_pipeline.Pipeline)
        for name, member in inspect.getmembers(owner)
        if not name.startswith("_") or name == "__init__"
    }
    for name, member in {**members, **{name: getattr(osm_pipeline, name) for name in FUNCTIONS}}.items():
        yield f"python {name}"
        parameters = inspect.signature(member).parameters if callable(member) else ()
        yield from (f"python {name}({parameter})" for parameter in parameters if parameter != "self")
    yield from (
        f"python OsmPipelineComponent.{name}" for name in osm_pipeline.OsmPipelineComponent.model_fields
    )
    for result in RESULTS:
        names = {
            *inspect.signature(result).parameters,
            *(n for n, _ in inspect.getmembers(result, is_property)),
        }
        yield from (f"result {result.__name__}.{name}" for name in names)
    yield from (f"python PipelineError.{name}" for name in vars(PipelineError("", "")))


def tables(town):
    town.load("n1 v1 Tshop=tea x0 y0")
    town.configure("statistics.split_at_borders = true")
    run(town.home, "refresh", "--no-publish")
    sql = """
        SELECT concat('column ', table_name, '.', column_name, ' ', data_type) FROM duckdb_columns()
        WHERE database_name = 'osm' AND schema_name = 'main'
        UNION ALL SELECT 'macro ' || function_name FROM duckdb_functions()
        WHERE database_name = 'osm' AND schema_name = 'main'
        UNION ALL SELECT 'reason ' || reason FROM dim_reason
    """
    spatial = (name.partition("(")[0] for name in (*MACROS, *(each.name for each in SPATIAL), nearby.MACRO))
    return [*(line for (line,) in town.rows(sql)), *(f"function {name}" for name in spatial)]


def test_the_public_surface_is_as_pinned(town):
    """Dagster's asset keys are pinned in orchestration/."""
    surface = {*command_line(), *settings(), *python_names(), *tables(town)}
    pinned = set(PINNED.read_text().splitlines())
    assert sorted(pinned - surface) == [], "these were promised and are gone"
    assert "\n".join(sorted(surface - pinned)) == "", "these are new: add them to surface.txt"
