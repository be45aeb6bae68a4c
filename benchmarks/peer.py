"""osm2pgsql in slim mode, on a PostgreSQL cluster of its own."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Measured, measure
from osm_pipeline.features.mapping import DEFAULT_MAPPING, TagRule, read_mapping, values_of

# What osm2pgsql's manual advises, and a Unix socket, since a diff is mostly round trips.
SETTINGS = {
    "shared_buffers": "1GB",
    "work_mem": "50MB",
    "maintenance_work_mem": "2GB",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "10GB",
    "checkpoint_timeout": "60min",
    "random_page_cost": "1.0",
    "jit": "off",
    "listen_addresses": "",
}


@dataclass(frozen=True)
class Peer:
    program: Path
    folder: Path  # has the server's socket

    def load(self, extract: Path) -> Measured:
        self.query("CREATE DATABASE loaded", "postgres")
        self.query("CREATE EXTENSION postgis", "loaded")
        return self._run("--create", extract, "loaded")

    def reset(self) -> None:
        """Goes back to the load. Its writes are not left to slow down what is timed next."""
        self.query("DROP DATABASE IF EXISTS osm", "postgres")
        self.query("CREATE DATABASE osm TEMPLATE loaded STRATEGY file_copy", "postgres")
        self.query("CHECKPOINT")
        os.sync()

    def append(self, diff: Path) -> Measured:
        return self._run("--append", diff, "osm")

    def size_mb(self) -> float:
        return int(self.query("SELECT pg_database_size('osm')")) / 1e6

    def feature_keys(self) -> set[int]:
        sql = "SELECT osm_id * 10 + strpos('NWR', osm_type) FROM features"
        return set(map(int, self.query(sql).split()))

    def version(self) -> str:
        banner = subprocess.run([self.program, "--version"], capture_output=True, text=True, check=True)
        return ", ".join(
            re.findall(r"osm2pgsql version \S+|LuaJIT|Lua [\d.]+", banner.stdout + banner.stderr)
        )

    def query(self, sql: str, database: str = "osm") -> str:
        command = ["psql", "-XqAt", "-h", self.folder, "-U", "postgres", "-d", database]
        return subprocess.run([*command, "-c", sql], check=True, capture_output=True, text=True).stdout

    def _run(self, mode: str, file: Path, database: str) -> Measured:
        style = self.folder / "style.lua"
        options = ["--slim", "--output=flex", f"--style={style}", "--cache=4000", "--log-progress=false"]
        return measure(
            self.program, mode, "-H", self.folder, "-U", "postgres", "-d", database, *options, file
        )


@contextmanager
def running_peer(program: str) -> Iterator[Peer]:
    initdb = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))][-1]
    if not initdb or not (found := shutil.which(program)):
        raise SystemExit("The peer is missing. Install PostgreSQL with PostGIS, and give --osm2pgsql.")
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="osm2pgsql-") as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)

        def run(tool: str, *arguments: str) -> None:
            command = [Path(initdb).with_name(tool), "-D", folder / "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C")
        settings = {**SETTINGS, "unix_socket_directories": folder}
        with (folder / "data/postgresql.conf").open("a") as conf:
            conf.writelines(f"{key} = '{value}'\n" for key, value in settings.items())
        (folder / "style.lua").write_text(_style())
        run("pg_ctl", "-w", "-l", "log", "start")
        try:
            yield Peer(Path(found).absolute(), folder)
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def _style() -> str:
    mapping = read_mapping(DEFAULT_MAPPING)
    classes = [
        {
            "name": c.name,
            "match": _rule(c.match),
            "area": c.area if isinstance(c.area, bool) else _rule(c.area),
        }
        for c in mapping.classes
    ]
    head = f"CLASSES = {_lua(classes)}\nBOOKKEEPING = {_lua([*map(_pattern, mapping.bookkeeping)])}\n"
    return head + Path(__file__).with_name("style.lua").read_text()


def _rule(rule: TagRule) -> list[dict[str, object]]:
    return [
        {
            "key": _pattern(key),
            "exact": "*" not in key and key,
            "any": "*" in values_of(values),
            "only": dict.fromkeys(values_of(values), True),
            "except": {value[1:]: True for value in values_of(values) if value.startswith("!")},
        }
        for key, values in rule.items()
    ]


def _pattern(key: str) -> str:
    return "^" + re.sub(r"[^\w*]", r"%\g<0>", key).replace("*", ".*") + "$"


def _lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{json.dumps(key)}] = {_lua(item)}" for key, item in value.items()) + "}"
    return "{" + ", ".join(map(_lua, value)) + "}" if isinstance(value, list) else json.dumps(value)
