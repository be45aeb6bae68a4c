"""Published homes for the tests of the exports and the map."""

from filelock import FileLock

from osm_pipeline.config.home import Home
from osm_pipeline.ingest.load import load
from osm_pipeline.ingest.update import update
from osm_pipeline.lineage.change_sets import Author
from osm_pipeline.operations.after_write import finish
from osm_pipeline.operations.reconcile import reconcile
from osm_pipeline.sample import write_sample
from osm_pipeline.store.published import open_published
from osm_pipeline.store.writer import open_store

RUN_ID = "0b0e7a52-5d0c-4c57-9d3e-3f6f1d2a7c11"


def publish(home, refresh=False):
    with open_store(home) as store:
        assert not finish(store, refresh=refresh).failures
    return home


def loaded(folder, extract, feed):
    home = Home(folder / "home")
    load(home, str(extract), feed=str(feed))
    return publish(home, refresh=True)


def advance(home, until=None):
    with open_store(home) as store:
        update(store, until=until, author=Author(run_id=RUN_ID))
        finish(store, run_id=RUN_ID)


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
            with open_store(home) as store:
                reconcile(store)
            publish(home)
            (folder / "ready").touch()
    return Home(folder / "home")


def rows(home, sql, *parameters):
    with open_published(home) as db:
        return db.rows(sql, parameters or None)
