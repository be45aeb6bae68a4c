"""A seeded mix of diffs and of all that a steward can do, checked after each step against upstream's map."""

import random
import shutil
from collections import Counter
from contextlib import nullcontext

import shapely

from osm_pipeline.errors import BadInput, OnHold
from osm_pipeline_tests.small_limits import small_limits
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, SIGNED
from osm_pipeline_tests.stewardship.upstream import MAPPERS, REGION, ROUTE, TRUNK_DEGREES, Upstream
from osm_pipeline_tests.town import Town, announce

QUIET = {"no_refresh": True, "no_publish": True}
WATCHES = [
    *('classes = ["amenity"]', 'mappers = ["vandal"]', 'classes = ["building"]'),
    *('classes = ["highway"]\nchanges = ["created"]', 'classes = ["highway"]\nchanges = ["deleted", "tags"]'),
    *('classes = ["natural"]\nchanges = ["geometry"]', 'classes = ["building"]\nchanges = ["created"]'),
]
_NAME = "osm_type[1] || osm_id"
_SEEN = f"""
    SELECT (SELECT list(({_NAME}, tags, ST_AsWKB(geom))) FROM fact_feature),
           (SELECT list(({_NAME}, problem)) FROM feature_problem),
           (SELECT list(DISTINCT change_set_id ORDER BY change_set_id) FROM correction WHERE standing),
           (SELECT list(case_id ORDER BY case_id) FROM quarantine_case WHERE status = 'open'),
           (SELECT list('nwr'[key % 10] || key // 10) FROM internal.correction WHERE ended_by IS NULL)
"""


class Stewarded:
    def __init__(self, folder, seed):
        shutil.rmtree(folder := folder / "town", ignore_errors=True)
        self.random, self.town, self.done = random.Random(seed), Town(folder), Counter()
        self.upstream, self.pipeline = Upstream(self.random), self.town.pipeline
        self.region = self.random.choice([REGION, "none"])
        self.backup, self.removed, self.log = None, [], []
        self.corrections = self.cases = ()

    def run(self):
        """Returns how often it took each step."""
        with small_limits(compact_at=4) if self.random.random() < 0.25 else nullcontext():
            try:
                return self._run()
            except BaseException as error:
                error.add_note("\n".join(self.log))
                raise

    def _run(self):
        watches = self.random.sample(WATCHES, self.random.choice([0, 1, 1, 2]))
        self.town.configure(
            NO_PRODUCTS + "".join(f'[[guards.watch]]\naction = "quarantine"\n{w}\n' for w in watches)
        )
        self.log += [*watches, self.region, *self.upstream.lines()]
        announce(self.town.feed, 0, [])
        self.pipeline.load(self._extract(), feed=self.town.feed, region=self.region, **QUIET)
        others = [self.revert] * 5 + [self.decide] * 3 + [self.edit, self.withdraw] * 2
        others += [self.reload, self.back_up_or_restore, self.back_up_or_restore, self.remove]
        steps = [self.diff, self.decide if watches else self.revert]
        for _ in range(2):
            steps += [self.diff, *self.random.choices(others, k=2)]
        for step in [*steps, self.diff]:
            step()
            self._check()
        assert self.pipeline.reconcile(**QUIET).details == []
        self._give_way_to_upstream()
        return self.done

    def diff(self):
        for _ in range(self.random.choice([1, 1, 1, 2])):
            self._announce()
        self._do("update", **QUIET)

    def revert(self):
        kind, values = self.random.choice(
            [("sequence", range(1, self.town.sequence + 1))] * 2
            + [("osm_changeset", self.upstream.changesets)] * 2
            + [("mapper", MAPPERS)]
        )
        recent = [*values][-3:]
        target = {kind: self.random.sample(recent, min(len(recent), self.random.choice([1, 1, 2])))}
        if self.random.random() < 0.2:
            target["classes"] = self.random.choice(["highway", "building", "amenity", "natural"])
        self._try(
            "revert", refusals=("no record", "cannot supply", "None of those", "No change set"), **target
        )

    def edit(self):
        name = self.random.choice(sorted(self.features))
        may_go = self.features[name][0].get("highway") != "trunk" and name != ROUTE
        change = {"delete": True} if may_go and self.random.random() < 0.3 else {"set": {"note": "checked"}}
        self._try("edit", name, refusals=("is a part of",), **change)

    def withdraw(self):
        if self.corrections:
            self._do("withdraw", self.random.choice(self.corrections), **SIGNED)

    def decide(self):
        if self.cases:
            cases = self.random.sample(self.cases, self.random.randint(1, len(self.cases)))
            self._do(self.random.choice(["accept", "reject"]), cases, **SIGNED)

    def reload(self):
        self._announce()
        self.region = self.random.choice([self.region, self.region, REGION, "none"])
        extract = self._extract()
        try:
            self._do("load", extract, region=self.region, **QUIET)
        except OnHold:
            self.pipeline.resume(actor="steward")
            self._do("load", extract, region=self.region, **QUIET)

    def back_up_or_restore(self):
        if self.backup:
            (folder, self.region), self.backup = self.backup, None
            self._do("restore", folder, force=True, **QUIET)
            self._do("update", **QUIET)
        else:
            self.backup = self.town.folder / "backup", self.region
            self._do("backup", self.backup[0])

    def remove(self):
        edited = [name for name, each in self.upstream.elements.items() if each.version > 1]
        if edited and self.random.random() < 0.6:
            name = self.random.choice(edited)
            version = self.random.randrange(1, self.upstream.elements[name].version)
            self._try("redact", name, version=version, refusals=("still in use", "never had"), options={})
        elif self._try(
            "forget", mapper=(mapper := self.random.choice(MAPPERS[:2])), refusals=("no mapper",), options={}
        ):
            self.removed.append(mapper)

    def _announce(self):
        self.log += [
            f"sequence {self.town.sequence + 1}",
            *(lines := self.upstream.diff(self.town.sequence + 1)),
        ]
        self.town.announce(*lines)

    def _extract(self):
        return self.town.extract(*self.upstream.lines())

    def _do(self, method, *arguments, **options):
        self.log.append(f"== {method} {arguments} {options}")
        result = getattr(self.pipeline, method)(*arguments, **options)
        self.done[method] += 1
        return result

    def _try(self, method, *arguments, refusals, options=QUIET, **more):
        try:
            return self._do(method, *arguments, actor="steward", **options, **more)
        except BadInput as error:
            assert any(words in error.cause for words in refusals), error
            self.done["refusals"] += 1

    def _check(self):
        rows, problems, self.corrections, self.cases, covered = (
            each or [] for each in self.town.rows(_SEEN)[0]
        )
        self.features = {name: (tags, shapely.from_wkb(wkb)) for name, tags, wkb in rows}
        theirs = self.upstream.features()
        # Upstream is always whole. What only a steward keeps alive may be bent, but lacks nothing.
        wrong = [each for each in problems if each[0] in theirs or each[1] != "invalid_area"]
        assert [each for each in wrong if each[1] != "unknown_parents"] == []

        trunk = [shape for tags, shape in self.features.values() if tags.get("highway") == "trunk"]
        for lines in (trunk, [self.features[ROUTE][1]]):
            assert round(sum(each.length for each in lines), 7) == TRUNK_DEGREES, (
                "a stretch is double or gone"
            )
            assert round(shapely.union_all(lines).length, 7) == TRUNK_DEGREES, "a stretch is gone"

        outline = shapely.box(*map(float, REGION.split(",")))
        for name, (tags, shape) in theirs.items():
            is_inside = self.region == "none" or shape.intersects(outline)
            if is_inside and self.upstream.parts(name).isdisjoint(covered):
                assert name in self.features and self.features[name][0] == tags, name
                assert shapely.equals(self.features[name][1], shape), name
            elif name not in covered and self.region == "none":
                assert name in self.features, name
        assert self.features.keys() <= {*theirs, *covered}
        for mapper in self.removed:
            assert self.town.rows("FROM element_edit WHERE mapper = ?", mapper) == []

    def _give_way_to_upstream(self):
        """Then nothing differs from upstream, and the last check has compared every feature."""
        for _ in range(40):
            if self.cases:
                self._do("accept", all=True, **SIGNED)
            elif self.corrections:
                self._do("withdraw", self.corrections[-1], **SIGNED)
            else:
                return
            self._check()
        raise AssertionError("the corrections never end")
