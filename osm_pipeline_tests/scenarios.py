"""A seeded mix of all that can happen to a home, beside a plain model of what the map should then be."""

import random
import shutil
from collections import Counter
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field

import pytest

from osm_pipeline.errors import OnHold
from osm_pipeline.features.mapping import DEFAULT_MAPPING
from osm_pipeline.lineage import checks
from osm_pipeline.operations.reading import open_published
from osm_pipeline.store.live import open_store
from osm_pipeline_tests import histories
from osm_pipeline_tests.histories import NODES, RELATIONS, SIDE, WAYS, place, relation, ring, way
from osm_pipeline_tests.products.outputs import in_order, in_tile_file, tiles_in
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.town import BARE, Town, day, features_of, load, stamp, update

PRODUCTS = """
[products.roads]
sql = "SELECT feature_key, maxspeed, length_m FROM class_highway"
[products.shops]
sql = "SELECT subclass, count(*) AS shops, max(area_m2) AS largest FROM all_shop GROUP BY subclass"
[products.forests]
sql = "SELECT feature_key, area_m2, north FROM fact_feature WHERE 'landuse' IN classes"
[[edges]]
downstream = "roads"
rule = "keyed"
keys = ["feature_key"]
classes = ["highway"]
columns = ["length_m"]
tags = ["maxspeed"]
[[edges]]
downstream = "shops"
rule = "keyed"
keys = ["subclass"]
classes = ["shop"]
columns = ["area_m2"]
[[edges]]
downstream = "forests"
rule = "keyed"
keys = ["feature_key"]
columns = ["area_m2", "north"]
"""
TABLES = ("feature_problem", "way_node", "relation_member", "osm_relation", "feature_neighbours")
TABLES += ("area_stats", "area_ranking", "roads", "shops", "forests")
_DEFAULT = DEFAULT_MAPPING.read_text()
MAPPINGS = [
    _DEFAULT,
    _DEFAULT.replace('maxspeed = "kmh"', 'maxspeed = "text"'),  # changes a typed column, and no row
    _DEFAULT.replace("primary = 8", "primary = 13").replace(
        '[[class]]\nname = "boundary"',
        '[[class]]\nname = "bakery"\nmatch = { shop = "bakery" }\narea = false\n[[class]]\nname = "boundary"',
    ),
]
NODE_TAGS = [*histories.NODE_TAGS, "amenity=cafe,shop=bakery", "shop=tea"]
WAY_TAGS = [
    *histories.WAY_TAGS,
    *("building=yes,shop=bakery", "building=yes,shop=tea", "highway=primary,maxspeed=30%20%mph"),
    *("boundary=administrative,admin_level=8,name=C", "boundary=administrative,waterway=river"),
]
# A forest 20 km wide with three nodes close together. Moving the middle one hardly changes its area.
FOREST = {90: (8.9, 46.9), 91: (9.1, 46.9), 92: (9.1, 47.1), 93: (9.0001, 47.1), 94: (9, 47.1)}
FOREST |= {95: (8.9999, 47.1), 96: (8.9, 47.1)}


@dataclass
class Model:
    """What a store should hold. A backup keeps it, and a restore brings it back."""

    sequence: int = 0
    corrections: dict = field(default_factory=dict)  # by name: upstream's version, and the content or None
    mapping: int = 0
    relation_depth: int = 50


FIRST = histories.first_map() | {f"n{id}": f"T x{x:.7f} y{y:.7f}" for id, (x, y) in FOREST.items()}
FIRST["w9"] = way("landuse=forest", [*FOREST, 90])


class Scenario:
    """Scenarios that run one after another may share a folder, and then share their first load."""

    def __init__(self, folder, seed):
        self.random, self.start = random.Random(seed), folder / "start"
        self.has_small_limits = seed % 2 == 1
        self.town, self.fresh = Town(folder / "town"), Town(folder / "fresh")
        self.granularity = self.random.choice(["feature", "feature", "change_set"])
        self.model, self.holds, self.backup, self.done = Model(), [], None, Counter()
        self.versions = dict.fromkeys(FIRST, 1)
        self.states = [{name: (1, body) for name, body in FIRST.items()}]  # upstream, at each sequence

    def run(self):
        """Returns how often it took each step."""
        with small_limits(compact_at=6) if self.has_small_limits else nullcontext():
            return self._run()

    def _run(self):
        for town in (self.town, self.fresh):
            shutil.rmtree(town.folder, ignore_errors=True)
        if not self.start.exists():
            self._configure(self.town)
            self.town.load(*self._lines(self.states[0]))
            self.refresh()
            self.town.folder.rename(self.start)
        shutil.copytree(self.start, self.town.folder)
        self._configure(self.town)
        steps = [self.diff] * 4 + [self.refresh, self.correct] * 2
        steps += [self.reclassify, self.reload, self.hold, self.resume, self.back_up_or_restore]
        if self.random.random() < 0.4:
            self.back_up_or_restore()
        for step in self.random.choices(steps, k=self.random.randint(3, 7)):
            step()
        while self.holds:
            self.resume()
        self._update()
        self.refresh()
        self._compare()
        return self.done

    def diff(self):
        for _ in range(self.random.choice([1, 1, 3])):  # an open store remembers much from one to the next
            self._announce()
        self._update()

    def refresh(self):
        assert (failures := self.town.pipeline.refresh().failures) == [], failures

    def correct(self):
        upstream = self.states[self.model.sequence]
        name, body = self._edit({name: body for name, (_, body) in upstream.items()})
        if name in upstream:
            version = upstream[name][0]
            self.town.correct(f"{name} v{version} {body or 'dD'}")
            self.model.corrections[name] = version, body
            self.done["corrections"] += 1

    def reclassify(self):
        if self.random.random() < 0.3:  # the next writer applies a new limit by itself
            self.model.relation_depth = self.random.choice([1, 50])
            self._configure(self.town)
            return
        self.model.mapping = self.random.randrange(len(MAPPINGS))
        self._configure(self.town)
        self.town.pipeline.reclassify(**BARE)
        self.done["reclassifications"] += 1

    def reload(self):
        self._announce()
        extract = self.town.extract(*self._lines(self.states[-1]))
        if self.holds:
            with pytest.raises(OnHold):
                load(self.town.home, extract)
        else:
            load(self.town.home, extract)
            self.model.sequence = self.town.sequence
            self.done["reloads"] += 1

    def hold(self):
        sequence = self.random.choice([None, self.model.sequence + 1, self.model.sequence + 2])
        self.holds.append(self.town.pipeline.hold(actor="steward", sequence=sequence))
        self.done["holds"] += 1

    def resume(self):
        first = self._first_held()
        lifted = [hold for hold in self.holds if (hold.sequence or 0) <= first]
        assert set(self.town.pipeline.resume(actor="steward")) == set(lifted)
        self.holds = [hold for hold in self.holds if hold not in lifted]

    def back_up_or_restore(self):
        folder = self.town.folder / "backup"
        if self.backup is None:
            self.town.pipeline.backup(folder)
            self.backup = deepcopy(self.model), list(self.holds)
            return
        if self.backup[0].mapping == self.model.mapping and self.random.random() < 0.3:
            shutil.copyfile(folder / "osm.duckdb", self.town.home.store_file)
            self.backup[0].relation_depth = self.model.relation_depth
            self.done["older files put in place"] += 1
        else:
            on_file = self.town.home.hold_file.read_text() if self.town.home.hold_file.exists() else ""
            self.town.pipeline.restore(folder, force=True, **BARE)
            forgotten = [hold for hold in self.backup[1] if f"{hold.since:%H:%M:%S.%f}" not in on_file]
            self.holds += forgotten
            self.done["restores"] += 1
        self.model, self.backup = self.backup[0], None

    def _first_held(self):
        return min((max(hold.sequence or 0, self.model.sequence + 1) for hold in self.holds), default=10**6)

    def _update(self):
        expected = min(self.town.sequence, self._first_held() - 1)
        try:
            update(self.town.home)
        except OnHold:
            assert self.holds
        assert self.town.rows("SELECT sequence FROM replication_state") == [(expected,)]
        self.done["diffs"] += expected - self.model.sequence
        self.model.sequence = expected

    def _announce(self):
        state, lines, time = dict(self.states[-1]), [], stamp(day(self.town.sequence + 1))
        for _ in range(self.random.randint(1, 5)):
            name, body = self._edit({name: body for name, (_, body) in state.items()})
            if body is None and state.pop(name, None) is None:
                continue
            self.versions[name] = version = self.versions.get(name, 0) + 1
            lines.append(f"{name} v{version} t{time} {body or 'dD'}")
            if body:
                state[name] = version, body
        self.states.append(state)
        self.town.announce(*lines)

    def _edit(self, bodies):
        """An element's name and its new content, which is None for a delete."""
        pick, choice = self.random.random(), self.random.choice
        way_names, relation_names = [f"w{id}" for id in WAYS], [f"r{id}" for id in RELATIONS]
        if pick < 0.25 and (name := f"n{choice([94, 94, 93, 92, choice(NODES)])}") in bodies:
            tags, x, y = bodies[name].split()
            x, y = (float(each[1:]) + choice([-1e-7, 0, 1e-7]) for each in (x, y))
            self.done["tiny moves"] += 1
            return name, f"{tags} x{x:.7f} y{y:.7f}"
        if pick < 0.45:
            far = choice([1] * 9 + [500])
            column, row = (far * self.random.randint(-1, 2 * SIDE) / 2 for _ in "xy")
            return f"n{choice(NODES)}", f"T{choice(NODE_TAGS)} {place(column, row)}"
        if pick < 0.7:
            (west, east), (south, north) = (sorted(self.random.sample(range(SIDE), 2)) for _ in "xy")
            path = self.random.choices(NODES, k=self.random.randint(1, 5))
            return choice(way_names), way(
                choice(WAY_TAGS), choice([ring(west, south, east, north)] * 2 + [path])
            )
        if pick < 0.85:
            members = self.random.choices(way_names * 2 + relation_names, k=self.random.randint(0, 3))
            body = relation(choice(histories.RELATION_TAGS), members)
            return choice(relation_names), body.replace("@", f"@{choice(['', 'outer', 'inner'])}")
        name = choice(list(FIRST))
        return name, choice([None, FIRST[name]])

    def _configure(self, town):
        town.configure(f"""
            mapping = "mapping.toml"
            history.granularity = "{self.granularity}"
            limits.relation_depth = {self.model.relation_depth}
            tiles.max_tiles_per_feature = 100
            neighbours.radius_m = 200
            {PRODUCTS}""")
        (town.home.path / "mapping.toml").write_text(MAPPINGS[self.model.mapping])

    @staticmethod
    def _lines(state):
        return in_order(*(f"{name} v{version} {body}" for name, (version, body) in state.items() if body))

    def _compare(self):
        state = dict(self.states[-1])
        for name, (version, body) in self.model.corrections.items():
            if name in state and state[name][0] == version:  # upstream's next edit ends a correction
                state[name] = version, body
        self._configure(self.fresh)
        self.fresh.load(*self._lines(state))
        assert self.fresh.pipeline.refresh(no_publish=True).failures == []
        with open_store(self.fresh.home) as store:
            expected = _contents(store, self.fresh.home)
        with open_published(self.town.home) as db:
            assert _contents(db, self.town.home) == expected
            assert checks.row_faults(db) + checks.history_faults(db) == []


def _contents(db, home):
    tables = {table: db.rows(f"FROM {table} ORDER BY ALL") for table in TABLES}
    totals = db.rows(
        "SELECT features_total, problems_total FROM change_set ORDER BY change_set_id DESC LIMIT 1"
    )
    left_out = in_tile_file(home, "SELECT * FROM left_out ORDER BY 1")
    return {
        "features": features_of(db),
        **tables,
        "tiles": tiles_in(home),
        "left out": left_out,
        "bounds": in_tile_file(home, "SELECT value FROM metadata WHERE name = 'bounds'"),
        "totals": totals,
    }
