"""A PostgreSQL cluster of the test's own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from osm_pipeline_tests.needs import missing

ROLE_WITH_PASSWORD = "guarded"  # every other role is trusted


@contextmanager
def running_postgres():
    """Gives the URL of its database."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(initdb or missing("PostgreSQL")).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        rules = Path(folder, "data", "pg_hba.conf")
        rules.write_text(f"host all {ROLE_WITH_PASSWORD} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
            if not query(url, "SELECT 1 FROM pg_available_extensions WHERE name = 'postgis'"):
                missing("PostGIS")
            yield url
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def query(url, sql):
    """The rows, if the statement gives any."""
    with psycopg.connect(url, autocommit=True) as db:
        result = db.execute(sql)
        return result.fetchall() if result.description else None
