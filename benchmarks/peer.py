"""osm2pgsql in slim mode, on a PostgreSQL cluster of its own on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Measured, measure
from osm_pipeline.features.mapping import DEFAULT_MAPPING, TagRule, read_mapping, values_of

# What osm2pgsql's manual advises for an import. Commits stay durable, as ours are.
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
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
}


@dataclass(frozen=True)
class Peer:
    port: int
    style: Path

    def load(self, extract: Path) -> Measured:
        self.query("DROP DATABASE IF EXISTS osm", "postgres")
        self.query("CREATE DATABASE osm", "postgres")
        self.query("CREATE EXTENSION postgis")
        measured = self._run("--create", extract)
        self.query("CHECKPOINT")  # not timed, and not left to slow down what is timed next
        return measured

    def append(self, diff: Path) -> Measured:
        return self._run("--append", diff)

    def size_mb(self) -> float:
        return int(self.query("SELECT pg_database_size('osm')")) / 1e6

    def feature_keys(self) -> set[int]:
        sql = "SELECT osm_id * 10 + strpos('NWR', osm_type) FROM features"
        return set(map(int, self.query(sql).split()))

    def query(self, sql: str, database: str = "osm") -> str:
        command = ["psql", "-XqAt", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", "-d", database]
        return subprocess.run([*command, "-c", sql], check=True, capture_output=True, text=True).stdout

    def _run(self, mode: str, file: Path) -> Measured:
        database = f"postgresql://postgres@127.0.0.1:{self.port}/osm"
        options = ["--slim", "--output=flex", f"--style={self.style}", "--cache=4000", "--log-progress=false"]
        return measure("osm2pgsql", mode, "-d", database, *options, file)


def version() -> str:
    banner = subprocess.run(["osm2pgsql", "--version"], capture_output=True, text=True, check=True)
    return (banner.stdout + banner.stderr).partition("osm2pgsql version ")[2].split()[0]


@contextmanager
def running_peer() -> Iterator[Peer]:
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [
        Path(shutil.which("initdb") or "")
    ]
    if not (programs[-1].is_file() and shutil.which("osm2pgsql")):
        raise SystemExit("The peer is missing. On Debian: apt-get install osm2pgsql postgresql-postgis")
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="osm2pgsql-") as name, socket.socket() as probe:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(program: str, *arguments: str) -> None:
            command = [programs[-1].with_name(program), "-D", folder / "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C")
        with (folder / "data/postgresql.conf").open("a") as conf:
            conf.writelines(f"{key} = '{value}'\n" for key, value in {**SETTINGS, "port": port}.items())
        (folder / "style.lua").write_text(_style())
        run("pg_ctl", "-w", "-l", "log", "start")
        try:
            yield Peer(port, folder / "style.lua")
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
