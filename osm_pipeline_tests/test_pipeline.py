"""The Python API, as a user's program calls it."""

import inspect
import json

import click
import numpy as np
import pytest

from osm_pipeline import ChangeSet, Pipeline, PipelineError, Reader
from osm_pipeline.cli import cli
from osm_pipeline_tests.command import run
from osm_pipeline_tests.town import announce

SHOP = "n1 v1 Tshop=tea,name=A x0 y0"
FEW_PRODUCTS = "tiles.enabled = false\nneighbours.enabled = false\nstatistics.ranking = false\n"


@pytest.fixture
def pipeline(town):
    town.configure(FEW_PRODUCTS)
    announce(town.feed, 0, [])
    pipeline = Pipeline(town.home.path)
    loaded = pipeline.load(town.extract(SHOP), feed=town.feed)
    assert (loaded.sequence, loaded.change_sets[0].features_created, loaded.failures) == (0, 1, [])
    return pipeline


def test_each_method_takes_the_flags_of_its_command():
    only_for_output = {"home", "as_json", "check", "max_lag", "max_age", "host", "port"}
    methods = {name: method for name, method in inspect.getmembers(Pipeline) if not name.startswith("_")}
    assert len(methods) == 27
    for name, method in methods.items():
        command = cli.get_command(click.Context(cli), name.replace("_", "-"))
        flags = {parameter.name for parameter in command.params} - only_for_output
        assert set(inspect.signature(method).parameters) - {"self"} == flags, name
        assert method.__doc__


def test_it_updates_holds_corrects_and_reconciles(town, pipeline):
    for number in (2, 3, 4):
        town.announce(f"n{number} v1 Tshop=tea x0 y0")
    assert pipeline.status().lag == 3
    assert pipeline.impact(sequence=1).change_set.features_created == 1
    updated = pipeline.update(until=np.int64(1))
    assert (updated.sequence, updated.head, updated.refreshed[0].scope) == (1, 3, "partial")

    assert pipeline.hold(sequence=3, actor="steward").sequence == 3
    with pytest.raises(PipelineError, match="on hold") as held:
        pipeline.update()
    assert (held.value.exit_code, pipeline.status().published_sequence) == (5, 2)
    assert [hold.actor for hold in pipeline.resume()] == ["steward"]
    assert pipeline.apply(town.file(".osc"), sequence=1).change_sets == []
    fixed = pipeline.apply(
        town.file(".osc", "n1 v1 dD"), reason="correction", actor="steward", no_publish=True
    )
    assert (fixed.change_sets[0].actor, pipeline.status().published_change_set_id) == ("steward", 3)

    town.rows("UPDATE fact_feature SET name = 'Edited' WHERE osm_id = 2")
    assert pipeline.reconcile().discrepancies == 1
    assert pipeline.reconcile(deep=True, repair=True).passed
    with Reader(town.home.path) as reader:
        assert list(reader.features()["osm_id"]) == [2, 3]


def test_following_reports_each_change_set_and_returns_at_its_end(town, pipeline):
    town.configure(FEW_PRODUCTS + "feed.poll_seconds = 0.01")
    seen = []

    def on_event(event):
        if isinstance(event, ChangeSet):
            seen.append(event)
            town.announce()

    town.announce()
    result = Pipeline(town.home.path, on_event=on_event).update(follow=True, until=3)
    assert ([each.sequence for each in seen], result.change_sets) == ([1, 2, 3], seen)


def test_a_failed_product_is_in_the_result_and_edited_settings_take_effect(town, pipeline):
    town.configure(
        FEW_PRODUCTS + 'products.numbered.sql = "SELECT name::INT AS n FROM fact_feature"\n'
        'edges = [{downstream = "numbered"}]'
    )
    result = pipeline.refresh(product="numbered")
    assert [each.product for each in result.failures] == ["numbered"]
    assert "has no rule" in result.warnings[0]


def test_a_backup_restores_into_another_home(town, pipeline):
    made = pipeline.backup(town.folder / "backups", keep=1)
    assert Pipeline(town.folder / "other").restore(made.path).change_set_id == made.change_set_id == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda pipeline: pipeline.load("a.osm.pbf", sequence=-1),
        lambda pipeline: pipeline.update(until="7"),
        lambda pipeline: pipeline.update(actor=" "),
        lambda pipeline: pipeline.apply("a.osc", reason="reload", actor="steward"),
        lambda pipeline: pipeline.backup("backups", keep=-1),
        lambda pipeline: pipeline.impact("a.osc", sequence=1),
    ],
)
def test_a_senseless_request_is_refused_before_anything_is_written(town, call):
    with pytest.raises(PipelineError) as refused:
        call(Pipeline(town.home.path))
    assert refused.value.exit_code == 2 and not town.home.path.exists()


def test_a_repair_is_reported_even_if_the_refresh_after_it_cannot_start(town, pipeline):
    town.rows("DELETE FROM fact_feature")
    town.configure('edges = [{downstream = "nope"}]')
    report = json.loads(run(town.home, "reconcile", "--repair", "--json", code=3).stdout)
    assert report["repaired_by"] == [2, 3]
