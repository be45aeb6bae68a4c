"""Seeded queries, edges and changes for a small map with two inputs."""

import json
import random
from itertools import count

from osm_pipeline_tests.products.outputs import in_order, polygon

FEATURE = {
    "feature_key": "feature",
    "osm_id": "id",
    "name": "text",
    "tags['cuisine']": "text",
    "subclass": "text",
    "area_key": "feature",
    "geom": "shape",
    "round(length_m)::BIGINT": "number",
}
TABLES = {
    "fact_feature": {**FEATURE, "class_key": "text"},
    "all_amenity": FEATURE,
    "class_highway": FEATURE,
    "all_shop": FEATURE,
    "dim_area": {"area_key": "feature", "name": "text", "geom": "shape", "parent_key": "feature"},
    "way_node": {"way_id": "id", "node_id": "id", "position": "number", "way_id * 10 + 2": "feature"},
    "relation_member": {"relation_id": "id", "member_id": "id", "role": "text", "member_type": "text"},
    "osm_relation": {"relation_id": "id", "tags['name']": "text"},
    "zones": {"id": "id", "name": "text", "geom": "shape"},
    "kitchens": {"cuisine": "text", "stars": "number"},
}
FILTERS = {
    "fact_feature": ["class_key = 'amenity'", "'shop' IN classes", "osm_type = 'way'", "tags['level'] = '1'"],
    "all_amenity": ["subclass = 'cafe'", "name IS NOT NULL", "cardinality(tags) > 2"],
    "relation_member": ["member_type = 'way'", "member_type = 'node'", "role = 'a'"],
    "way_node": ["position = 1"],
}
NAMES = {
    "feature_key": "feature_key",
    "tags['cuisine']": "cuisine",
    **{each: each for each in TABLES["fact_feature"] if each.isidentifier()},
}
WORDS = ["a", "b", "c"]
INPUTS = """
    inputs.zones = { file = "zones.geojson", key = "id" }
    inputs.kitchens = { file = "kitchens.csv", key = "cuisine" }
"""


class Queries:
    """A query comes with its columns, each with the kind of its values and its usual name."""

    def __init__(self, chance):
        self.chance, self.tables, self._numbers = chance, dict(TABLES), count()

    def product(self, name):
        """Its query, and the settings for its edges: none, or some that may be right or wrong."""
        chance = self.chance
        sql, columns = self.query(chance.randint(1, 3))
        named = {usual or column: (column, kind) for column, (kind, usual) in reversed(columns.items())}
        sql = (
            f"SELECT {', '.join(f'{column} AS {usual}' for usual, (column, _) in named.items())} FROM ({sql})"
        )
        if chance.random() < 0.3:
            self.tables[name] = {usual: kind for usual, (_, kind) in named.items()}
        if chance.random() < 0.5:
            return sql, ""
        keys = [
            each.replace("cuisine", "tag:cuisine")
            for each in named
            if each in NAMES.values() and each not in ("geom", "osm_id")
        ]
        edge = chance.choice(
            [
                {"rule": "local"},
                {"rule": "halo", "radius_m": chance.choice([50, 400])},
                {"rule": "global"},
                *[
                    {
                        "rule": "keyed",
                        "keys": chance.sample(keys, chance.randint(1, len(keys))) if keys else ["name"],
                    }
                ]
                * 3,
            ]
        )
        for part, choices in (
            ("classes", ["amenity", "highway", "shop"]),
            ("columns", ["name", "geom", "subclass"]),
            ("tags", ["cuisine", "level"]),
        ):
            if chance.random() < 0.3:
                edge[part] = chance.sample(choices, chance.randint(1, 2))
        return sql, f'[[edges]]\ndownstream = "{name}"\n' + "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in edge.items()
        )

    def query(self, depth):
        if not depth:
            return self._table()
        steps = [
            self._filter,
            self._group,
            self._window,
            self._join,
            self._join,
            self._subquery,
            self._self_join,
            self._union,
        ]
        return self.chance.choice([*steps, *steps, self._limit])(*self.query(depth - 1), depth)

    def _name(self):
        return f"c{next(self._numbers)}"

    def _table(self):
        table = self.chance.choice([*self.tables])
        offered = [*self.tables[table].items()]
        chosen = dict(
            offered[:1] * (self.chance.random() < 0.7) + self.chance.sample(offered, min(3, len(offered)))
        )
        names = {self._name(): each for each in chosen}
        condition = self.chance.choice([*FILTERS.get(table, ()), "true", "true"])
        selected = ", ".join(f"{each} AS {name}" for name, each in names.items())
        sql = f"SELECT {selected} FROM {table} WHERE {condition}"
        return sql, {name: (chosen[each], NAMES.get(each)) for name, each in names.items()}

    def _plain(self, columns, most=1):
        plain = [name for name, (kind, _) in columns.items() if kind != "shape"]
        return self.chance.sample(plain, self.chance.randint(min(1, len(plain)), min(most, len(plain)))) or [
            "(1 + 1)"
        ]

    def _filter(self, sql, columns, depth):
        (column,) = self._plain(columns)
        test = self.chance.choice([f"{column} IS NOT NULL", f"hash({column}) % 3 > 0"])
        return f"SELECT {self.chance.choice(['', 'DISTINCT'])} * FROM ({sql}) WHERE {test}", columns

    def _group(self, sql, columns, depth):
        keys, (other,), total = (
            [each for each in self._plain(columns, 2) if each in columns],
            self._plain(columns),
            self._name(),
        )
        value = self.chance.choice(
            ["count(*)", f"count(DISTINCT {other})", f"(max(hash({other})) % 5)::BIGINT"]
        )
        grouping = self.chance.choice(
            [
                *[f"GROUP BY {', '.join(keys)}"] * 3,
                "GROUP BY ALL HAVING count(*) > 1",
                f"GROUP BY ROLLUP ({', '.join(keys)})",
            ]
        )
        sql = f"SELECT {', '.join([*keys, value])} AS {total} FROM ({sql}) {grouping if keys else ''}"
        return sql, {key: columns[key] for key in keys} | {total: ("number", None)}

    def _window(self, sql, columns, depth):
        name, (part,), (order,) = self._name(), self._plain(columns), self._plain(columns)
        over = f"OVER ({self.chance.choice(['', *[f'PARTITION BY {part}'] * 3])} ORDER BY {order})"
        if self.chance.random() < 0.3:
            return f"FROM ({sql}) QUALIFY rank() {over} = 1", columns
        return f"SELECT *, count(*) {over} AS {name} FROM ({sql})", columns | {name: ("number", None)}

    def _limit(self, sql, columns, depth):
        return f"FROM ({sql}) ORDER BY {', '.join(f'{each}::VARCHAR' for each in columns)} LIMIT 3", columns

    def _linked(self, columns, depth, can_be_near=True):
        """Another query, with a column of each that can be compared, and a condition that does so."""
        while True:
            sql, others = self.query(self.chance.randint(0, depth - 1))
            pairs = [
                (a, b)
                for a in columns
                for b in others
                if columns[a][0] == others[b][0] and (can_be_near or columns[a][0] != "shape")
            ]
            if pairs or self.chance.random() < 0.05:
                a, b = self.chance.choice(pairs) if pairs else ("1", "1")
                near = [
                    f"ST_Intersects({a}, {b})",
                    f"ST_DWithin_m({a}, {b}, 300)",
                    f"ST_Within(ST_Centroid({a}), {b})",
                    f"{a} && {b}",
                ]
                equal = [*[f"{a} = {b}"] * 6, f"{a} IS NOT DISTINCT FROM {b}", f"{a} < {b}"]
                return (
                    sql,
                    others,
                    a,
                    b,
                    self.chance.choice(near if pairs and columns[a][0] == "shape" else equal),
                )

    def _join(self, sql, columns, depth):
        other, others, _, _, condition = self._linked(columns, depth)
        kind = self.chance.choice(["", "", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
        return f"FROM ({sql}) {kind} JOIN ({other}) ON {condition}", columns | (
            {} if kind in ("SEMI", "ANTI") else others
        )

    def _subquery(self, sql, columns, depth):
        other, _, a, b, condition = self._linked(columns, depth, can_be_near=False)
        name, negation = self._name(), self.chance.choice(["", "NOT"])
        if self.chance.random() < 0.3:
            return (
                f"SELECT *, (SELECT count(*) FROM ({other}) WHERE {condition}) AS {name} FROM ({sql})",
                columns | {name: ("number", None)},
            )
        tests = [
            f"{a} {negation} IN (SELECT {b} FROM ({other}))",
            f"{negation} EXISTS (FROM ({other}) WHERE {condition})",
        ]
        return f"FROM ({sql}) WHERE {self.chance.choice(tests)}", columns

    def _self_join(self, sql, columns, depth):
        (on,), (taken,), name, clause = self._plain(columns), self._plain(columns), self._name(), self._name()
        if on not in columns:
            return sql, columns
        select = f"SELECT a.*, b.{taken} AS {name} FROM {clause} AS a JOIN {clause} AS b USING ({on})"
        return f"WITH {clause} AS ({sql}) {select}", columns | {name: (columns[taken][0], None)}

    def _union(self, sql, columns, depth):
        other, _, a, b, _ = self._linked(columns, depth, can_be_near=False)
        if a not in columns:
            return sql, columns
        operation = self.chance.choice(["UNION ALL", "UNION", "EXCEPT", "INTERSECT"])
        return f"SELECT {a} FROM ({sql}) {operation} SELECT {b} FROM ({other})", {a: columns[a]}


class World:
    """Ids are small and overlap, so that joins on them find something."""

    def __init__(self, chance, home):
        self.chance, self.home, self.versions = chance, home, {}
        self.zones, self.kitchens = {id: self._zone() for id in (1, 2, 3)}, {"a": 1, "b": 2}
        self._save()

    def start(self):
        names = [
            f"{kind}{id}" for kind, number in (("n", 12), ("w", 5), ("r", 3)) for id in range(1, number + 1)
        ]
        areas = [
            polygon(7, "boundary=administrative,admin_level=6,name=a", 0, 0, 0.02),
            polygon(8, "boundary=administrative,admin_level=8,name=b", 0, 0, 0.006),
        ]
        return in_order(*map(self._element, names), *areas[0], *areas[1])

    def change(self):
        """Changes an input now and then, and returns a diff."""
        chance = self.chance
        if chance.random() < 0.4:
            rows, key, value = chance.choice(
                [
                    (self.zones, chance.randint(1, 4), self._zone()),
                    (self.kitchens, chance.choice(WORDS), chance.randint(1, 3)),
                ]
            )
            if key in rows and len(rows) > 1 and chance.random() < 0.3:
                del rows[key]
            else:
                rows[key] = value
            self._save()
        names = {
            chance.choice(
                [
                    f"n{chance.randint(1, 13)}",
                    f"n{chance.randint(1, 13)}",
                    f"w{chance.randint(1, 6)}",
                    f"r{chance.randint(1, 4)}",
                ]
            )
            for _ in range(chance.choice([0, 1, 1, 1, 2]))
        }
        lines = [self._element(name, may_go=True) for name in sorted(names)]
        if chance.random() < 0.1:
            lines.append(f"n82 v{self._next('n82') + 1} x{chance.uniform(0.004, 0.012):.5f} y0.008")
        return in_order(*lines)

    def _next(self, name):
        self.versions[name] = self.versions.get(name, 0) + 1
        return self.versions[name]

    def _element(self, name, may_go=False):
        """Each part is kept or drawn anew by itself, so that many edits change one thing alone."""
        chance, start = self.chance, f"{name} v{self._next(name)}"
        if may_go and chance.random() < 0.15:
            return f"{start} dD"
        kinds = {
            "n": ["amenity=cafe", "amenity=bar", "shop=tea", "amenity=cafe,shop=tea", "note=x"],
            "w": ["highway=path", "highway=primary", "amenity=parking", "note=x"],
            "r": ["type=restriction", "type=route,route=bus"],
        }
        bodies = {
            "n": f"x{chance.uniform(0, 0.012):.5f} y{chance.uniform(0, 0.012):.5f}",
            "w": "N" + ",".join(f"n{id}" for id in chance.sample(range(1, 13), chance.randint(2, 4))),
            "r": "M"
            + ",".join(
                f"{chance.choice('nww')}{chance.randint(1, 5)}@{chance.choice(WORDS)}"
                for _ in range(chance.randint(1, 3))
            ),
        }
        tags = [
            chance.choice(["", *(f",{key}={each}" for each in values)])
            for key, values in (("name", WORDS), ("cuisine", WORDS), ("level", "12"))
        ]
        parts = [chance.choice(kinds[name[0]]), *tags, " " + bodies[name[0]]]
        before = self.versions.get(("parts", name), parts)
        self.versions["parts", name] = parts = [
            new if chance.random() < 0.35 else old for old, new in zip(before, parts, strict=True)
        ]
        return f"{start} T{''.join(parts)}"

    def _zone(self):
        west, south = (round(self.chance.uniform(0, 0.008), 5) for _ in range(2))
        ring = [[west + x * 0.004, south + y * 0.004] for x, y in ((0, 0), (1, 0), (1, 1), (0, 0))]
        return self.chance.choice(WORDS), {"type": "Polygon", "coordinates": [ring]}

    def _save(self):
        features = [
            {"type": "Feature", "properties": {"id": id, "name": name}, "geometry": shape}
            for id, (name, shape) in self.zones.items()
        ]
        self.home.path.mkdir(parents=True, exist_ok=True)
        (self.home.path / "zones.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": features})
        )
        (self.home.path / "kitchens.csv").write_text(
            "cuisine,stars\n" + "".join(f"{key},{value}\n" for key, value in self.kitchens.items())
        )


def generated(seed, home, number):
    """The world, the queries by product, and the settings."""
    chance = random.Random(seed)
    queries = Queries(chance)
    products = {f"p{each}": queries.product(f"p{each}") for each in range(number)}
    settings = "".join(f"products.{name}.sql = {json.dumps(sql)}\n" for name, (sql, _) in products.items())
    settings += INPUTS + "".join(edge for _, edge in products.values())
    return World(chance, home), {name: sql for name, (sql, _) in products.items()}, settings
