"""Sees to it that no correction and no case leaves a feature less whole than upstream has it.

Corrections and cases lie on single elements, but edits depend on each other. So after any write, and before
the rows are rebuilt, these rules apply until none has anything left to do:

1. A way or relation that follows upstream again takes along the parts that were corrected with it.
2. Edits that belong together are all in force, or none is.
3. A corrected relation keeps its course when upstream splits or merges its members.
4. A part that a shape needs stays as a stand-in, which has no tags, for as long as it is needed.
5. Where a shape cannot be built all the same, the corrections that break it end.

What a case holds back is never let through. Instead, the case also holds back the edits that clash with it.
"""

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Flags, Ints, to_numpy
from osm_pipeline.features.dependents import Effect, are_in_use, users_of
from osm_pipeline.features.members import all_parts, parts_of, shaping_parts_of
from osm_pipeline.ingest.element_writer import shape_differs, substance_differs
from osm_pipeline.lineage.element_edits import states_before_deletion
from osm_pipeline.model.elements import ELEMENTS, TAGS, as_elements, emptied
from osm_pipeline.model.keys import NODE, RELATION, WAY, type_of
from osm_pipeline.stewardship.breaks import (
    Breaks,
    asked_breaks,
    forget_asked_breaks,
    note_asked_breaks,
)
from osm_pipeline.stewardship.corrections import LACKED_BY_AN_EXTRACT, flagged
from osm_pipeline.stewardship.overlay import Overlay
from osm_pipeline.stewardship.together import Together, before_edits_around
from osm_pipeline.store.elements.packed_tables import needs_a_row

_TRIALS = 16  # for each broken feature, in the search for the corrections that can stay
ENDED_WITH_ANOTHER = "an edit that belongs with it follows upstream again"


def keep_whole(
    overlay: Overlay,
    emptied_as: str = "reverted",
    *,
    deleted_since: int | None = None,
    also: Ints = arrays.NO_KEYS,
) -> Ints:
    """After upstream's edits, or after a steward has let some in. Returns the corrections that gave way.

    A case that is left with nothing to hold back closes with the status `emptied_as`. The keys `also` count
    as touched by the change set.
    """
    keeper = _Keeper(overlay, deleted_since, also)
    keeper.settle(emptied_as)
    return keeper.gave_way


def keep_as_asked(
    overlay: Overlay,
    emptied_as: str = "corrected",
    *,
    deleted_since: int | None = None,
    on_purpose: Ints = arrays.NO_KEYS,
) -> Ints:
    """After a steward's own change, which stands as it is. Returns the features that it breaks.

    It only supplies parts, also those that upstream has deleted since the change set `deleted_since`, but
    none that the steward has deleted `on_purpose`.
    """
    overlay.quarantine.close_if_empty(emptied_as, overlay.corrections.changed)
    return _Keeper(overlay, deleted_since).settle_as_asked(on_purpose)


def give_way_together(overlay: Overlay) -> None:
    """After a correction has lost some of its contents, those that belong with it give way."""
    _Keeper(overlay).keep_groups_together()


class _Keeper:
    """For one change set. Keys are ascending and unique throughout."""

    def __init__(
        self,
        overlay: Overlay,
        deleted_since: int | None = None,
        also: Ints = arrays.NO_KEYS,
    ) -> None:
        self._overlay, self._deleted_since, self._also = overlay, deleted_since, also
        self._tables, self._corrections, self._quarantine = (
            overlay.tables,
            overlay.corrections,
            overlay.quarantine,
        )
        self._store = overlay.store
        self._depth = self._store.home.settings.limits.relation_depth
        self.gave_way = arrays.NO_KEYS

    def settle(self, emptied_as: str) -> None:
        self._revive_corrections()
        rules = (
            self._take_parts_along,
            self._keep_together,
            self._keep_courses,
            self._supply_parts,
            self._mend_shapes,
        )
        while True:
            if self._is_concerned():
                self._review_asked_breaks(lapsing=to_numpy(self._overlay.change.elements.edits()["key"]))
                while any(rule() for rule in rules):
                    pass
            if not self._quarantine.close_if_empty(emptied_as, self._corrections.changed):
                return

    def keep_groups_together(self) -> None:
        while self._take_parts_along() or self._keep_together():
            pass

    def settle_as_asked(self, deleted_on_purpose: Ints) -> Ints:
        if not self._is_concerned():
            return arrays.NO_KEYS
        while self._supply_parts(deleted_on_purpose):
            pass
        self._review_asked_breaks(lapsing=arrays.NO_KEYS)
        note_asked_breaks(self._store, broken := Breaks(self._overlay).unexcused(self._near()))
        return broken

    def _touched(self) -> Ints:
        written = to_numpy(self._overlay.change.elements.edits()["key"])
        return arrays.distinct(written, self._corrections.changed, self._quarantine.freed, self._also)

    def _near(self) -> Ints:
        """What the change set has touched, and all that uses it."""
        touched = self._touched()
        return arrays.distinct(touched, users_of(self._tables, touched, self._depth))

    def _is_concerned(self) -> bool:
        """Most change sets have nothing to do with any correction, however many there are."""
        if len(self._corrections.changed) or not len(self._corrections.keys()):
            return bool(len(self._corrections.changed))
        former = all_parts(self._overlay.tables_before, self._touched())
        parts = arrays.distinct(former, all_parts(self._tables, self._near()), self._named_members())
        covered = self._corrections.keys()
        # Ways that belong together may share nothing but a node.
        ways = (self._tables.fetch_refs(covered[type_of(covered) == WAY]), self._corrections.rows())
        return bool(
            arrays.among(parts, arrays.distinct(covered, *(parts_of(each)[0] for each in ways))).any()
        )

    def _named_members(self) -> Ints:
        touched = self._touched()
        return parts_of(self._tables.fetch_refs(touched[type_of(touched) == RELATION]))[0]

    def _revive_corrections(self) -> None:
        """Once what an extract lacked is back as it was, so are the corrections that ended with it."""
        overlay, edits = self._overlay, self._overlay.change.elements.edits()
        created = to_numpy(edits["key"])[to_numpy(edits["effect"]) == Effect.CREATED]
        if not len(created) or not (ended := self._corrections.ended_by_an_extract()):
            return
        keys, ended_by = to_numpy(ended["key"]), to_numpy(ended["replaced_by"])
        upstream = overlay.upstream(keys)
        exists = to_numpy(upstream["visible"])
        is_same = (exists == to_numpy(ended["was_upstreams"])) & ~self._quarantine.guards(keys)
        is_same &= ~exists | (to_numpy(upstream["version"]) == to_numpy(ended["version"]))
        ended = ended.filter(is_same & np.isin(ended_by, ended_by[is_same & arrays.among(keys, created)]))
        overlay.put(as_elements(ended), "", made_by=to_numpy(ended["made_by"]))
        if len(ended):
            self._deleted_since = 0

    def _review_asked_breaks(self, lapsing: Ints) -> None:
        """A steward's word holds until the feature is whole, or until upstream edits the feature itself."""
        if len(asked := asked_breaks(self._store)):
            asked = asked[arrays.among(asked, self._near())]
            is_broken = arrays.among(asked, Breaks(self._overlay).among(asked))
            forget_asked_breaks(self._store, asked[~is_broken | arrays.among(asked, lapsing)])

    # ------------------------------------------------ the rules; each says whether it did anything

    def _take_parts_along(self) -> bool:
        overlay, before = self._overlay, self._corrections.rows_before()
        before = before.filter(
            ~to_numpy(before["is_quarantine"]) & (type_of(to_numpy(before["key"])) != NODE)
        )
        keys = to_numpy(before["key"])
        keys = keys[arrays.among(keys, self._touched())]
        old, new = overlay.meant_before(keys), overlay.meant(keys)
        follows = shape_differs(old, new) & ~shape_differs(new, overlay.upstream(keys))
        rows = self._corrections.rows()

        def corrected_with(wholes: pa.Table) -> tuple[Ints, Ints]:
            parts, owners = shaping_parts_of(wholes.filter(follows & to_numpy(wholes["visible"])))
            theirs, ours = (
                to_numpy(arrays.aligned(side, "key", each)[1]["made_by"])
                for side, each in ((before, owners), (rows, parts))
            )
            same = (ours == theirs) & ~self._quarantine.guards(parts)
            return arrays.distinct(parts[same]), arrays.distinct(parts[same & (type_of(owners) == WAY)])

        # A route is edited often, so its members keep their corrected shapes. They only come out of hiding.
        parts, nodes = corrected_with(new)
        meant = overlay.meant(parts)
        clashes = shape_differs(meant, overlay.upstream(parts))
        parts = parts[clashes & (arrays.among(parts, nodes) | ~to_numpy(meant["visible"]))]
        self._follow(parts, "the way or relation that needs it follows upstream again")

        # The nodes that came back for the corrected shape may go with it.
        _, nodes = corrected_with(old)
        meant = overlay.meant(nodes)
        is_spare = (
            to_numpy(meant["visible"]) & ~to_numpy(overlay.upstream(nodes)["visible"]) & ~needs_a_row(meant)
        )
        self._corrections.mark_stand_ins(nodes[is_spare], True)
        return bool(len(parts) or is_spare.any())

    def _keep_together(self) -> bool:
        overlay, rows = self._overlay, self._corrections.rows()
        touched = self._touched()
        covered_before = to_numpy(self._corrections.rows_before()["key"])
        keys = arrays.distinct(covered_before, to_numpy(rows["key"]), touched)
        old = overlay.meant_before(keys)
        if len(held := np.setdiff1d(to_numpy(rows["key"])[to_numpy(rows["is_quarantine"])], covered_before)):
            # The other side of what is held now may have passed with the diff before.
            around = before_edits_around(
                overlay.tables_before,
                overlay.meant_before(held),
                overlay.upstream(held),
                overlay.change.draft.id,
            )
            around = around.filter(~arrays.among(to_numpy(around["key"]), keys))
            old, touched = (
                pa.concat_tables([old, around]).sort_by("key"),
                arrays.distinct(touched, to_numpy(around["key"])),
            )
            keys = to_numpy(old["key"])
        now, upstream, were_covered = (
            overlay.meant(keys),
            overlay.upstream(keys),
            arrays.among(keys, covered_before),
        )
        together = Together(self._tables, old, upstream)
        lags = np.where(
            arrays.among(keys, together.trading_tags),
            substance_differs(now, upstream),
            shape_differs(now, upstream),
        )
        has_come = ~lags & arrays.among(keys, touched) & substance_differs(old, now)
        is_held = lags & self._quarantine.guards(keys)
        has_changed = False
        for group in together.groups:
            at = np.searchsorted(keys, group)
            # A corrected relation need not give way to its members' edits, as it can keep its course.
            has_lagging_shape = (lags[at] & (type_of(group) != RELATION)).any()
            if is_held[at].any() and has_come[at].any():
                has_changed |= self._hold(old.take(at[has_come[at]]), group[is_held[at]])
            elif lags[at].any() and (has_come[at] & (were_covered[at] | has_lagging_shape)).any():
                because = ENDED_WITH_ANOTHER
                has_changed |= self._follow(group[lags[at]], because, together.trading_tags)
        return has_changed

    def _keep_courses(self) -> bool:
        """As an editor does for upstream's relations, it adds a new half or drops a merged way."""
        overlay, covered, touched = self._overlay, self._corrections.keys(), self._touched()
        relations = overlay.meant(covered[(type_of(covered) == RELATION) & ~self._quarantine.guards(covered)])
        ways = touched[(type_of(touched) == WAY) & ~arrays.among(touched, covered)]
        if not arrays.among(parts_of(relations)[0], ways).any():
            return False
        old, new = overlay.meant_before(ways), overlay.meant(ways)
        existed, exist = ({*ways[to_numpy(side["visible"])].tolist()} for side in (old, new))
        groups, changed = Together(self._tables, old, new).splits_and_merges, []
        for relation in relations.filter(relations["visible"]).to_pylist():
            members = was = [*zip(relation["refs"], relation["roles"], strict=True)]
            for group in groups:
                if staying := [at for at, (key, _) in enumerate(members) if key in group & exist]:
                    at, halves = staying[0] + 1, sorted(group - existed - {key for key, _ in members})
                    members = [*members[:at], *((key, members[at - 1][1]) for key in halves), *members[at:]]
                    members = [each for each in members if each[0] not in group - exist]
            if members != was:
                changed.append(
                    relation | dict(zip(("refs", "roles"), zip(*members, strict=True), strict=True))
                )
        overlay.rewrite(pa.Table.from_pylist(changed, ELEMENTS))
        return bool(changed)

    def _supply_parts(self, deleted_on_purpose: Ints = arrays.NO_KEYS) -> bool:
        overlay, tables, rows = self._overlay, self._tables, self._corrections.rows()
        covered = to_numpy(rows["key"])
        stand_ins = covered[to_numpy(rows["is_stand_in"])]
        if len(spare := stand_ins[~are_in_use(tables, stand_ins, self._depth)]):
            is_upstreams = arrays.among(spare, covered[to_numpy(rows["visible"])])
            self._corrections.mark_stand_ins(spare[is_upstreams], False)
            self._corrections.end(spare[~is_upstreams], "nothing needs it any more")
            overlay.rewrite(emptied(tables.current(spare), np.ones(len(spare), bool)))
            return True

        wholes = covered[type_of(covered) != NODE]
        needs, needed_by = shaping_parts_of(tables.fetch_refs(wholes))
        keys = arrays.distinct(covered, needs)
        keys = keys[~tables.have(keys)]
        keys = keys[~arrays.among(keys, deleted_on_purpose)]
        if len(keys := keys[are_in_use(tables, keys, self._depth)]):
            keys = keys[arrays.among(keys, all_parts(tables, self._near()))]
        if not len(keys := keys[~self._may_stay_missing(keys)]):
            return False
        upstream = overlay.upstream(keys)
        last = self._last_states(upstream)
        is_known, is_covered = to_numpy(last["visible"]), arrays.among(keys, covered)
        bare = arrays.with_columns(last, tags=pa.array([[]] * len(keys), TAGS))
        is_upstreams = ~substance_differs(bare, upstream) & (type_of(keys) == NODE)
        is_upstreams &= is_known & ~self._quarantine.guards(keys)
        self._follow(keys[is_upstreams], "a way needs it")

        hidden = is_known & is_covered & ~is_upstreams
        self._corrections.mark_stand_ins(keys[hidden], True)
        overlay.rewrite(bare.filter(hidden))

        deleted = is_known & ~is_covered
        users = arrays.aligned(pa.table({"key": needs, "whole": needed_by}), "key", keys[deleted])[1]["whole"]
        made_by = to_numpy(arrays.aligned(rows, "key", to_numpy(users))[1]["made_by"])
        overlay.put(bare.filter(deleted), "", is_stand_in=True, made_by=made_by)
        return bool(is_known.any())

    def _mend_shapes(self) -> bool:
        breaks, has_changed = Breaks(self._overlay), False
        for feature in breaks.unexcused(self._near()).tolist():
            if has_changed and breaks.would_mend(feature, ELEMENTS.empty_table()):
                continue
            causes = breaks.causes(feature)
            is_held = self._quarantine.guards(causes)
            free = causes[~is_held]
            if is_held.any() and not breaks.would_mend(feature, self._following(free)):
                parts = all_parts(self._overlay.tables_before, np.array([feature]))
                has_changed |= self._hold(self._overlay.meant_before(parts), causes[is_held])
                continue
            for some in np.array_split(free, min(len(free), _TRIALS)) if len(free) > 1 else ():
                if breaks.would_mend(feature, self._following(rest := free[~arrays.among(free, some)])):
                    free = rest
            has_changed |= self._follow(free, "with upstream's later edits, it would break a feature")
        return has_changed

    # ------------------------------------------------ what the rules do

    def _following(self, keys: Ints, with_tags: Ints = arrays.NO_KEYS) -> pa.Table:
        """Upstream's elements. Where only the shape is in the way, corrected tags stay."""
        meant, upstream = self._overlay.meant(keys), self._overlay.upstream(keys)
        own_tags = (
            shape_differs(meant, upstream) & to_numpy(meant["visible"]) & ~arrays.among(keys, with_tags)
        )
        tags = pa.concat_tables([upstream, meant])["tags"].take(np.arange(len(keys)) + len(keys) * own_tags)
        return arrays.with_columns(upstream, tags=tags)

    def _follow(self, keys: Ints, because: str, with_tags: Ints = arrays.NO_KEYS) -> bool:
        if not len(keys):
            return False
        overlay, elements = self._overlay, self._following(keys, with_tags)
        goes_on = substance_differs(elements, overlay.upstream(keys))
        overlay.note_for_the_region(elements)
        if self._corrections.is_cut:  # these too may stand again
            self._corrections.keep_replaced(overlay.meant(keys[~goes_on]))
            because = LACKED_BY_AN_EXTRACT
        self._corrections.reshape_replaced(elements.filter(goes_on))
        overlay.rewrite(elements.filter(goes_on))
        overlay.put(elements.filter(~goes_on), because)
        self.gave_way = arrays.distinct(self.gave_way, keys)
        return True

    def _hold(self, old: pa.Table, beside: Ints) -> bool:
        """Puts elements back into these states, in the cases that guard those `beside`."""
        overlay, keys = self._overlay, to_numpy(old["key"])
        is_new, now = self._quarantine.join(beside, keys), overlay.meant(keys)
        is_whole = ~arrays.among(keys, arrays.distinct(shaping_parts_of(old)[0]))
        back = shape_differs(old, now) | is_whole & substance_differs(old, now)
        overlay.put(old.filter(back), "a case holds it back", is_quarantine=True)
        return is_new or bool(back.any())

    def _may_stay_missing(self, keys: Ints) -> Flags:
        """Those that a feature lacked already, if it is in its last good state or as a steward asked."""
        if not len(lacked := keys[~self._overlay.tables_before.have(keys)]):
            return np.zeros(len(keys), bool)
        users = users_of(self._overlay.tables_before, lacked, self._depth)
        users = users[self._quarantine.guards(users) | arrays.among(users, asked_breaks(self._store))]
        return arrays.among(keys, lacked) & arrays.among(keys, all_parts(self._tables, users))

    def _last_states(self, upstream: pa.Table) -> pa.Table:
        """Of absent elements: as the change set found them, or else upstream's, or else from the history."""
        keys = to_numpy(upstream["key"])
        before = self._overlay.tables_before.current(keys)
        was_stand_in = flagged(self._corrections.rows_before(), "is_stand_in", keys)
        known = [upstream, before.filter(was_stand_in | ~to_numpy(upstream["visible"]))]
        if self._deleted_since is not None:
            known.insert(0, states_before_deletion(self._store, keys, self._deleted_since))
        found = pa.concat_tables([upstream, *(each.filter(each["visible"]) for each in known)])
        return found.take(arrays.last_of_each(to_numpy(found["key"])))
