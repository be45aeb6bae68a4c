"""Published homes for the tests of the exports and the map."""

from filelock import FileLock

from osm_pipeline import Pipeline
from osm_pipeline.config.home import Home
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.reading import open_published
from osm_pipeline.operations.session import Session
from osm_pipeline.operations.update import Update
from osm_pipeline.sample import write_sample

RUN_ID = "0b0e7a52-5d0c-4c57-9d3e-3f6f1d2a7c11"


def publish(home, refresh=False):
    """Without `refresh`, the products stay as they are."""
    with Session(home.path).open() as writer:
        assert not finish(writer, refresh=refresh).failures
    return home


def loaded(folder, extract, feed):
    assert not Pipeline(folder / "home").load(extract, feed=feed).failures
    return Home(folder / "home")


def advance(home, until=None):
    """As a run of Dagster's would, without the time that importing Dagster takes."""
    Update(Session(home.path, run_id=RUN_ID), until, False, None, None, False, False).run(follow=False)


def updated_sample(base):
    """The sample town at sequence 12, to be read only. Sequence n is change set n + 1.

    Sequence 3 is refreshed on its own, and the others in two batches.
    """
    folder = (base.parent if base.name.startswith("popen-") else base) / "updated-sample"  # for all workers
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            sample = write_sample(folder, last=12)
            home = loaded(folder, sample.extract, sample.feed)
            for until in (2, 3, None):
                advance(home, until)
            Pipeline(home.path).reconcile()
            (folder / "ready").touch()
    return Home(folder / "home")


def rows(home, sql, *parameters):
    with open_published(home) as db:
        return db.rows(sql, parameters or None)
