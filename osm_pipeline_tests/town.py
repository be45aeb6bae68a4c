"""A store driven by one-line OPL, so that a test reads: this data, this change, exactly these rows."""

import json
import re
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from unittest.mock import patch

import duckdb
import osmium

from osm_pipeline import Pipeline
from osm_pipeline._util.quoting import literal
from osm_pipeline.config.home import Home
from osm_pipeline.model.keys import label, parse_reference
from osm_pipeline.store.database import Database
from osm_pipeline.store.live import Store, new_store, open_store
from osm_pipeline.store.lock import WriterLock
from osm_pipeline.store.state_file import database_stamp, read_state

_SET_UP, _EMPTY_STORE = {}, []
BARE = {"no_refresh": True, "no_publish": True}
START = datetime(2024, 1, 1, tzinfo=UTC)
FEATURES = "SELECT * EXCLUDE (snapshot_key) REPLACE (ST_AsWKB(geom) AS geom) FROM {} ORDER BY feature_key"


def write_osm(path, lines, **header):
    """Writes OPL lines in the format that the name says. Keywords become replication headers."""
    fields = osmium.io.Header()
    for key, value in header.items():
        fields.set(f"osmosis_replication_{key}", str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    with osmium.SimpleWriter(path, header=fields, overwrite=True) as writer:
        osmium.apply(osmium.io.FileBuffer("\n".join([*lines, ""]).encode(), "opl"), writer)
    return path


def stamp(moment):
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def day(number):
    return START + timedelta(days=number)


def announce(feed, sequence, lines, moment=None):
    """Adds a diff to a feed folder and makes it the head. A sequence is a day, unless told otherwise."""
    stem = feed.joinpath(*re.findall("...", f"{sequence:09d}"))
    path = write_osm(stem.with_suffix(".osc.gz"), lines)
    state = f"sequenceNumber={sequence}\ntimestamp={stamp(moment or day(sequence))}\n"
    stem.with_suffix(".state.txt").write_text(state)
    (feed / "state.txt").write_text(state)
    return path


def square(first_id, west, south, size=1):
    """Four nodes, and the `N` field of a closed way round them."""
    corners = [(west, south), (west + size, south), (west + size, south + size), (west, south + size)]
    nodes = [f"n{first_id + i} v1 x{x:.7f} y{y:.7f}" for i, (x, y) in enumerate(corners)]
    return nodes, "N" + ",".join(f"n{first_id + i % 4}" for i in range(5))


def load(home, extract, **options):
    return Pipeline(home.path).load(extract, **BARE, **options).change_sets[-1]


def update(home, **options):
    return Pipeline(home.path).update(**BARE, **options)


def features_of(db, source="fact_feature"):
    return db.rows(FEATURES.format(source))


def contents(home):
    """What must equal a fresh load."""
    with _reading(home) as db:
        return {
            "features": features_of(db),
            **{
                table: db.rows(f"FROM {table} ORDER BY ALL")
                for table in ("feature_problem", "way_node", "relation_member", "osm_relation")
            },
        }


def everything_in(home):
    """Every row of every table."""
    with _reading(home) as db:
        sql = "SELECT schema_name || '.' || table_name FROM duckdb_tables() WHERE database_name = 'osm'"
        return {table: sorted(map(repr, db.rows(f"FROM {table}"))) for (table,) in db.rows(sql)}


def is_at_rest(home):
    """Whether the last writer closed the store in order, so that opening it would change nothing."""
    state = read_state(home)
    return state and state.store_stamp == database_stamp(home.store_file) and not WriterLock(home).is_taken()


@cache
def _shared_duckdb():
    return duckdb.connect(config={"TimeZone": "UTC", "autoinstall_known_extensions": False})


@contextmanager
def _reading(home):
    """Attaching the store to a running DuckDB is much quicker than opening it as a writer does."""
    if not is_at_rest(home):
        with open_store(home) as store:
            yield store
        return
    with _shared_duckdb().cursor() as db:
        db.execute(f"ATTACH {literal(home.store_file)} AS osm (READ_ONLY); USE osm")
        try:
            yield Database(db, home.store_file)
        finally:
            db.execute("USE memory; DETACH osm")


class Town:
    def __init__(self, folder, snapshots=None):
        self._snapshots = snapshots
        self.folder = folder
        self.feed = folder / "feed"
        self.sequence = 0
        self._files = 0

    @property
    def home(self):
        return Home(self.folder / "home")

    @property
    def pipeline(self):
        return Pipeline(self.home.path)

    def configure(self, text):
        self.home.path.mkdir(parents=True, exist_ok=True)
        self.home.settings_file.write_text(text, encoding="utf-8")

    def file(self, suffix, *lines, **header):
        self._files += 1
        return write_osm(self.folder / f"file-{self._files - 1}{suffix}", lines, **header)

    def extract(self, *lines):
        """An extract at the town's sequence."""
        return self.file(
            ".osm.pbf", *lines, sequence_number=self.sequence, timestamp=stamp(day(self.sequence))
        )

    def load(self, *lines):
        if not self.feed.exists():
            announce(self.feed, self.sequence, [])
        extract = self.extract(*lines)
        first = all(file.suffix == ".toml" for file in self.home.path.glob("*"))
        if not first:
            return load(self.home, extract, feed=self.feed)
        settings = sorted((file.name, file.read_bytes()) for file in self.home.path.glob("*"))
        key = (extract.name, self.sequence, lines, settings)
        with patch("osm_pipeline.operations.load.new_store", self._copy_of_an_empty_store):
            return self.once(key, lambda: load(self.home, extract, feed=self.feed), self.home.path)

    @staticmethod
    def _copy_of_an_empty_store(home, lock, name):
        """Making the schema is a third of a small load. Plain `load` makes its own, with a new id."""
        if not _EMPTY_STORE:
            new_store(home, lock, name).close()
            _EMPTY_STORE.append((home.scratch / name).read_bytes())
        (home.scratch / name).write_bytes(_EMPTY_STORE[0])
        return Store(home, lock, home.scratch / name)

    def once(self, key, set_up, folder=None):
        """Runs `set_up` on a new town, or copies what it left in an earlier test with the same key."""
        if not self._snapshots:
            return set_up()
        folder, kept = folder or self.folder, self._snapshots / sha256(repr(key).encode()).hexdigest()
        if kept not in _SET_UP:
            _SET_UP[kept] = set_up(), self.sequence, self._files
            shutil.copytree(folder, kept)
            return _SET_UP[kept][0]
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        result, self.sequence, self._files = _SET_UP[kept]
        # The copies have other inodes, which the pipeline would take for a change by someone else.
        state = json.loads(self.home.state_file.read_text())
        state["store_stamp"] = database_stamp(self.home.store_file)
        if state.get("published"):  # a release's file may lack it
            state["published"]["stamp"] = database_stamp(self.home.published_file)
        self.home.state_file.write_text(json.dumps(state))
        return result

    def announce(self, *lines):
        """Puts the next diff in the feed, without applying it."""
        self.sequence += 1
        return announce(self.feed, self.sequence, lines)

    def apply(self, *lines, **options):
        """Puts the next diff in the feed, and updates. A diff that is refused gives way to the next."""
        announce(self.feed, self.sequence + 1, lines)
        change_sets = update(self.home, until=self.sequence + 1, **options).change_sets
        self.sequence += 1
        return change_sets[-1]

    def apply_file(self, path):
        """As the next sequence, for a file that osmium would not write."""
        (change_set,) = self.pipeline.apply(
            path, sequence=read_state(self.home).position.sequence + 1, **BARE
        ).change_sets
        self.sequence += 1
        return change_set

    def correct(self, *lines):
        return self.correct_by(self.file(".osc", *lines))

    def correct_by(self, path):
        written = self.pipeline.apply(path, reason="correction", actor="steward", **BARE)
        return next(iter(written.change_sets), None)

    def rows(self, sql, *parameters):
        """Runs SQL on the live store, which is also how a test edits it by hand."""
        if re.match(r"\s*(SELECT|FROM)\b", sql):
            with _reading(self.home) as db:
                return db.rows(sql, parameters or None)
        with open_store(self.home) as store:
            rows = store.rows(sql, parameters or None)
            if not re.match(r"\s*(SELECT|FROM|WITH|DESCRIBE)\b", sql):
                store.index.discard()  # as the pipeline does when another program has written
            return rows

    def get(self, reference, expression):
        """An expression over one feature's row, or None if there is no such feature."""
        rows = self.rows(
            f"SELECT {expression} FROM fact_feature WHERE feature_key = ?", parse_reference(reference)
        )
        return rows[0][0] if rows else None

    def wkt(self, reference):
        return self.get(reference, "ST_AsText(geom)")

    def features(self):
        return [label(key) for (key,) in self.rows("SELECT feature_key FROM fact_feature ORDER BY 1")]

    def problems(self):
        return self.rows(
            "SELECT osm_type || '/' || osm_id, problem FROM feature_problem ORDER BY feature_key"
        )

    def changes(self):
        """The last change set's features, actions and causes."""
        rows = self.rows("""
            SELECT feature_key, action,
                   string_agg(cause_type || '/' || cause_id, ' ' ORDER BY cause_type, cause_id)
            FROM feature_change LEFT JOIN feature_change_cause USING (change_set_id, feature_key)
            WHERE change_set_id = (SELECT change_set_id FROM replication_state)
            GROUP BY ALL ORDER BY feature_key
        """)
        return [(label(key), action, causes) for key, action, causes in rows]
