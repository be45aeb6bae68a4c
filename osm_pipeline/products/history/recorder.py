"""Compares a product's rows after a refresh with those before it, and records the difference."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa

from osm_pipeline._util import arrays
from osm_pipeline._util.arrays import Ints, to_numpy
from osm_pipeline._util.quoting import literal, quoted
from osm_pipeline.config.toml_file import invalid
from osm_pipeline.errors import BadInput
from osm_pipeline.lineage.product_rows import Heirs, ProductRows, Span, kept_open, resume_history
from osm_pipeline.model.keys import NODE, RELATION, WAY, type_of
from osm_pipeline.products.base import OUTSIDE, REDEFINED, STALE, History, Product
from osm_pipeline.products.history.causes import causes_of
from osm_pipeline.products.history.keep_open import ask, only_continuing, reached
from osm_pipeline.products.history.places import judged_by_the_edge, placed, with_written_parts
from osm_pipeline.products.history.succession import heirs_of
from osm_pipeline.products.refresh.product_states import ProductStates
from osm_pipeline.products.scope import Groups, Step
from osm_pipeline.products.table import in_groups
from osm_pipeline.store.arrow_views import key_table
from osm_pipeline.store.database import Database

# The change sets of a range, without those at its ends that did nothing to the data.
_SPAN = """
    SELECT coalesce(min(change_set_id), $first), coalesce(max(change_set_id), $last) FROM change_set
    WHERE change_set_id BETWEEN $first AND $last AND reason NOT IN ('retention', 'dismissal')
      AND (elements_changed > 0 OR reason <> 'replication')
"""
_ROWS = """
    SELECT md5(to_json(row({key})))::UUID AS identity, {feature_key}::BIGINT AS feature_key,
           to_json(struct_pack({fields}))::VARCHAR AS _content, {geom}::GEOMETRY AS _geom,
           to_json(row({key}))::VARCHAR AS _key
    FROM {table} AS own WHERE {condition}
"""
_DIGESTED = """
    SELECT identity, feature_key, _content AS content, _geom AS geom, _key AS key,
           NULL::BIGINT AS area_key, NULL::DOUBLE AS lon, NULL::DOUBLE AS lat, false AS is_borrowed,
           false AS is_at_edge, false AS is_unknown, {is_kept_open} AS is_kept_open,
           md5(concat(_content, md5(ST_AsWKB(_geom)), is_kept_open))::UUID AS digest
    FROM ({rows})
"""
_GONE = "SELECT identity FROM ({before}) ANTI JOIN _now USING (identity)"
# What the check's query gives goes first, within the scope and outside it.
_ADD_ANSWER = """
    INSERT INTO _now
    FROM ({answer}) ANTI JOIN _now USING (identity)
    ANTI JOIN (FROM ({open}) ANTI JOIN ({before}) USING (identity)) USING (identity)
"""
_FRESH = """
    SELECT identity::VARCHAR AS identity, feature_key, ST_AsWKB(geom) AS wkb, {fault} AS fault,
           {named} AS named, is_kept_open, coalesce((content ->> 'is_unknown') = 'true', false) AS is_unknown
    FROM _fresh
"""
_PLACED = """
    CREATE OR REPLACE TEMP TABLE _fresh AS
    SELECT _fresh.* REPLACE (ST_GeomFromWKB(wkb) AS geom, place.area_key AS area_key, place.lon AS lon,
                             place.lat AS lat, place.is_borrowed AS is_borrowed,
                             place.is_at_edge AS is_at_edge, place.is_unknown AS is_unknown)
    FROM _fresh JOIN place ON place.identity = _fresh.identity::VARCHAR
"""


def span_of(db: Database, first: int, last: int) -> Span:
    return Span(*db.rows(_SPAN, {"first": first, "last": last})[0])


def _values_of(columns: Iterable[str]) -> str:
    """SQL for the list of a row's values in these columns, as text."""
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in columns]
    return f"[{', '.join(f'content ->> {literal(each)}' for each in pointers)}]" if pointers else "NULL"


class Recorder:
    """Make it before the refresh, and call `record` within the refresh's transaction."""

    def __init__(self, states: ProductStates, product: Product, step: Step) -> None:
        self._states, self._store, self._product = states, states.store, product
        self._before = None
        settings = self._store.home.settings.products.get(product.name)
        self._keep_open = settings.keep_open if settings else None
        self._fault = _values_of(settings.fault_columns if settings else ())
        if self._keep_open:
            from osm_pipeline.spatial.binding import add_functions

            add_functions(self._store)
        has_groups = any(isinstance(each, Groups) for each in step.selections)
        if product.history and step.scope == "partial" and has_groups:
            found = [
                self._store.arrow(
                    f"SELECT identity::VARCHAR AS was, digest::VARCHAR AS as_ FROM ({sql})", **scope
                )
                for sql, scope in self._queries(step)
            ]
            if self._keep_open:
                kept = kept_open(self._store, product.name, self._fault)
                found.append(reached(self._store, kept, step).select(["was", "as_"]))
            self._before = pa.concat_tables(found)

    def record(self, step: Step) -> None:
        store, product, history = self._store, self._product, self._product.history
        if product.built_in or not (history or step.scope == "full"):
            return
        (first, is_redefined), head = self._start(), self._states.head
        span = Span(None, head) if is_redefined else span_of(store, min(first, head), head)
        rows = ProductRows(store, product.name, span)
        if is_redefined:
            rows.redefine(has_history=bool(history), is_finding=bool(history and history.is_check))
        if not history:
            return
        has_changes = 1 < first <= head
        moved = self._moved(rows, first) if history.is_check and has_changes else arrays.NO_KEYS
        if self._is_idle(step) and not len(moved):
            return
        differs = self._compare(step, rows, first)
        if len(moved):
            rows.count_as_fresh(key_table(moved), "_fresh", "_gone")
        if differs or len(moved):
            heirs = self._place(rows, history, first if has_changes else None) if history.is_check else None
            rows.write("_fresh", "_gone", heirs)
            # What a new definition gives may have been there for long, whatever edit lies near it.
            if has_changes and len(events := rows.events(self._fault, only_gone=is_redefined)):
                rows.add_causes(causes_of(self._states, product, events, first))
                if is_redefined:
                    rows.count_as_mended(span_of(store, first, head).first or first)
        store.execute("DROP TABLE _now; DROP TABLE _fresh; DROP TABLE _gone; DROP TABLE IF EXISTS _answer")

    def _is_idle(self, step: Step) -> bool:
        return step.scope != "full" and self._before is None

    def _moved(self, rows: ProductRows, first: int) -> Ints:
        """The features and other elements whose findings need their place anew."""
        found = rows.may_have_moved(first)
        keys, has_changed = to_numpy(found["feature_key"]), to_numpy(found["has_changed"])
        return arrays.distinct(keys[has_changed], with_written_parts(self._store, keys[~has_changed], first))

    def _start(self) -> tuple[int, bool]:
        """The first change set that its history has not seen, and whether it was defined otherwise then."""
        name = self._product.name
        if (watermark := self._states.watermarks[name]).change_set_id:
            return watermark.change_set_id + 1, watermark.rebuild == REDEFINED
        seen, before = resume_history(self._store, name)
        now = self._states.fingerprints[name]
        return seen + 1, before != STALE and before.partition(OUTSIDE)[0] != now.partition(OUTSIDE)[0]

    def _compare(self, step: Step, rows: ProductRows, first: int) -> bool:
        """Makes `_fresh` of the new and changed rows, and `_gone`. Returns whether there are any."""
        store, open_rows = self._store, rows.open_rows
        for number, (sql, scope) in enumerate(self._queries(step)):
            # A row may be in the groups of two selections.
            more = f"INSERT INTO _now FROM ({sql}) ANTI JOIN _now USING (identity, digest)"
            store.execute(more if number else f"CREATE OR REPLACE TEMP TABLE _now AS {sql}", **scope)
        before, tables = open_rows, {}
        if self._is_idle(step):
            before = "FROM _now"
        elif step.scope == "partial":
            before = "SELECT was::UUID AS identity, as_::UUID AS digest FROM _old"
            tables = {"_old": self._before}
        if self._keep_open and not self._is_idle(step):
            self._add_kept_open(self._keep_open, rows, first, before, tables)
        make = "CREATE OR REPLACE TEMP TABLE"
        store.execute(f"{make} _fresh AS FROM _now ANTI JOIN ({before}) USING (identity, digest)", **tables)
        store.execute(f"{make} _gone AS {_GONE.format(before=before)}", **tables)
        repeated = "SELECT min(key) FROM _now GROUP BY identity HAVING count(*) > 1"
        if step.scope == "partial":  # or a row outside the scope has it
            elsewhere = f"({open_rows}) ANTI JOIN ({before}) USING (identity)"
            repeated += f" UNION ALL SELECT key FROM _fresh SEMI JOIN (FROM {elsewhere}) USING (identity)"
        if key := store.value(f"{repeated} LIMIT 1", **tables):
            raise self._refusal(
                f"several rows have the key {key[:200]}", "Add a column to the key, or group by it."
            )
        return bool(store.value("SELECT EXISTS (FROM _fresh) OR EXISTS (FROM _gone)"))

    def _add_kept_open(
        self, place: str, rows: ProductRows, first: int, before: str, tables: Mapping[str, pa.Table | None]
    ) -> None:
        """Adds to `_now` the faults of the query `before` that the check has dropped, but that remain."""
        dropped = rows.dropped(_GONE.format(before=before), first, **tables)
        if len(dropped) and ask(self._store, place, dropped, "_answer"):
            answer = self._digested("_answer", is_kept_open=True)("true")
            self._store.execute(
                _ADD_ANSWER.format(answer=answer, open=rows.open_rows, before=before), **tables
            )

    def _place(self, rows: ProductRows, history: History, first: int | None) -> Heirs:
        """Places each fresh row, and finds those that continue a finding by the edits from `first` on."""
        store, settings = self._store, self._store.home.settings.products[self._product.name]
        named = _values_of(name for name in history.key if name.endswith("_key"))
        place = placed(store, store.arrow(_FRESH.format(fault=self._fault, named=named)))
        if len(odd := place.filter(~np.isin(type_of(to_numpy(place["feature_key"])), (NODE, WAY, RELATION)))):
            raise self._refusal(
                f"its feature_key {odd['feature_key'][0]} is the key of no element",
                "Select the column feature_key itself, and not osm_id.",
            )
        earlier, heirs = rows.findings_around("_fresh", "_gone", self._fault), Heirs({}, {}, {})
        if first:
            by_feature = history.key == ("feature_key",)
            heirs = heirs_of(store, first, earlier, place, settings.same_within_m, by_feature=by_feature)
        known = {*earlier["identity"].to_pylist(), *heirs.rows}
        place = only_continuing(place, earlier, known)
        if history.is_inside_only and len(place):
            place = judged_by_the_edge(store, place, known)
        else:
            place = arrays.with_columns(place, is_at_edge=np.zeros(len(place), bool))
        store.execute(_PLACED, place=place.drop_columns(["fault", "named", "is_kept_open"]))
        return heirs

    def _queries(self, step: Step) -> list[tuple[str, dict[str, pa.Table]]]:
        """For the rows in the step's scope, each with the table that it reads."""
        scopes = [
            (in_groups(each.values), {"refresh_scope": each.values})
            for each in step.selections
            if isinstance(each, Groups)
        ]
        if step.scope != "partial" or not scopes:
            scopes = [("false" if self._is_idle(step) else "true", {})]
        rows_where = self._digested(quoted(self._product.name), is_kept_open=False)
        return [(rows_where(condition), scope) for condition, scope in scopes]

    def _digested(self, table: str, *, is_kept_open: bool) -> Callable[[str], str]:
        """Gives the query for the table's rows that meet a condition."""
        history = self._product.history
        assert history
        types = {name.lower(): kind for name, kind, *_ in self._store.rows(f"DESCRIBE {table}")}
        faults = self._store.home.settings.products[self._product.name].fault_columns
        for column in (*history.key, *faults, *["feature_key"] * history.is_check):
            if column not in types:
                setting = "keep_open" if is_kept_open else "same_fault" if column in faults else "key"
                remedy = f"Select it. It has {', '.join(types)}."
                raise self._refusal(f"it has no column {column}", remedy, setting)
        has_geom = types.get("geom", "").startswith("GEOMETRY")
        fields = [quoted(name) for name in types if not (has_geom and name == "geom")]
        has_feature = types.get("feature_key", "").endswith(("INT", "INTEGER"))
        if history.is_check and not has_feature:
            raise self._refusal("its feature_key is no whole number", "Select the feature's own feature_key.")
        parts = {
            "table": table,
            "key": ", ".join(f"own.{quoted(name)}" for name in history.key),
            "fields": ", ".join(f"{name} := own.{name}" for name in fields) or "geom := NULL",
            "geom": "own.geom" if has_geom else "NULL",
            "feature_key": "own.feature_key" if has_feature else "NULL",
        }
        return lambda condition: _DIGESTED.format(
            rows=_ROWS.format(**parts, condition=condition), is_kept_open=is_kept_open
        )

    def _refusal(self, fault: str, remedy: str, setting: str = "key") -> BadInput:
        where = f"products.{self._product.name}.{setting}"
        return invalid(self._store.home.settings_file, where, fault, remedy)
