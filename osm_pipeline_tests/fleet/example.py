"""examples/fleet, run as its README says, with PostgreSQL and a bucket on a host of their own."""

import json
import pwd
import shutil
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from osm_pipeline.config.home import Home
from osm_pipeline.store.state_file import read_state
from osm_pipeline_tests.fleet.hosts import network_of
from osm_pipeline_tests.needs import missing, program
from osm_pipeline_tests.s3 import _FROM_CI, BUCKET, KEY_ID, SECRET

EXAMPLE = Path(__file__).parents[2] / "examples" / "fleet"
MACHINES = ("osm-1", "osm-2", "osm-3")
_BIN = Path(sys.executable).parent
_RELOAD = 'mutation {reloadRepositoryLocation(repositoryLocationName: "%s") {__typename}}'
_READ = """
import sys, polars
for name in sys.argv[2:]:
    polars.read_delta(f"{sys.argv[1]}/{name}").write_parquet(f"{name}.parquet")
"""


class Fleet:
    def __init__(self, network):
        self.network, self.folder = network, network.folder
        self.storage, self.control = network.hosts["storage"], network.hosts["control"]
        self.machines = [network.hosts[name] for name in MACHINES]
        self.processes, self._began = {}, time.monotonic()
        network.environment = {
            "OSM_HOMES": str(network.disk / "homes"),
            "DAGSTER_HOME": str(network.disk / "fleet"),
            "DAGSTER_POSTGRES_HOST": "storage",
            "DAGSTER_POSTGRES_PASSWORD": SECRET,
            "AWS_ENDPOINT_URL": "http://storage:9000",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "OPENBLAS_NUM_THREADS": "1",
        }
        for host in (self.control, *self.machines):
            shutil.copytree(EXAMPLE, host.disk / "fleet")

    def start_storage(self):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        programs, user = Path(initdb or missing("PostgreSQL")).resolve().parent, pwd.getpwnam("postgres")
        host, disk = self.storage, self.network.disk
        (host.disk / "objects" / BUCKET).mkdir(parents=True)
        minio = shutil.which("minio", path=_FROM_CI) or program("minio")
        settings = dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off")
        settings |= {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
        host.start("minio", minio, "server", "--quiet", "--address", ":9000", disk / "objects", env=settings)
        shutil.chown(host.disk, user.pw_uid)
        options = ("--username=dagster", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        host.run(programs / "initdb", "-D", "postgres", *options, user=user)
        (host.disk / "postgres" / "pg_hba.conf").write_text("host all all samenet trust\n")
        self.processes["postgres"] = host.start(
            "postgres", programs / "postgres", "-D", "postgres", "-h", "*", "-k", "", "-F", user=user
        )
        shutil.copy(EXAMPLE / "pgbouncer.ini", host.disk)
        (host.disk / "users.txt").write_text(f'"dagster" "{SECRET}"\n')
        pool = shutil.which("pgbouncer", path="/usr/sbin") or program("pgbouncer")
        self.processes["pgbouncer"] = host.start("pgbouncer", pool, "pgbouncer.ini", user=user)
        self.wait_for("PostgreSQL", lambda: _answers(self.rows, "SELECT 1", database="postgres"))
        self.rows("CREATE DATABASE dagster", database="postgres")
        self.wait_for("MinIO", lambda: _answers(_ask, f"http://{host.address}:9000/minio/health/cluster"))

    def start_code_server(self, machine):
        command = ("dagster", "code-server", "start", "-h", machine.name, "-p", 4000, "-f", "regions.py")
        self._start(machine, machine.name, *command)

    def wait_for_code_server(self, machine):
        def has_started():
            log = self.log(machine.name)
            return log.count("Started Dagster code proxy") == machine.boots

        self.wait_for(machine.name, has_started)

    def start_dagster(self):
        for machine in self.machines:
            self.start_code_server(machine)
        self.control.run(_BIN / "dagster", "instance", "migrate")
        for machine in self.machines:
            self.wait_for_code_server(machine)
        self._start(self.control, "daemon", "dagster-daemon", "run")
        self._start(self.control, "webserver", "dagster-webserver", "-h", "control")

    def _start(self, host, title, name, *arguments):
        cwd = self.network.disk / "fleet"
        self.processes[title] = host.start(title, _BIN / name, *arguments, cwd=cwd)

    def log(self, title):
        return "".join(file.read_text(errors="replace") for file in self.folder.glob(f"*-{title}.log"))

    def home(self, machine, region):
        """As seen from outside."""
        return Home(machine.disk / "homes" / region)

    def sequence_on(self, machine, region):
        return read_state(self.home(machine, region)).position.sequence

    def command(self, machine, region, *arguments, code=0):
        home = self.network.disk / "homes" / region
        return machine.run(_BIN / "osm-pipeline", *arguments, "--home", home, code=code)

    def add_region(self, machine, region, settings, *load):
        (home := self.home(machine, region)).path.mkdir(parents=True)
        example = (EXAMPLE / home.settings_file.name).read_text()
        home.settings_file.write_text(f"{settings}\n{example.replace('REGION', region)}")
        self.command(machine, region, "load", *load)

    def ask(self, query):
        """What the webserver answers."""
        request = f"http://{self.control.address}:3000/graphql", json.dumps({"query": query}).encode()
        answer = json.loads(self.wait_for("the webserver", lambda: _answers(_ask, *request)))
        assert "errors" not in answer, answer
        return answer["data"]

    def reload(self, machine):
        self.ask(_RELOAD % machine.name)

    def rows(self, sql, *parameters, database="dagster"):
        """From Dagster's own tables."""
        with psycopg.connect(
            host=self.storage.address, user="dagster", dbname=database, autocommit=True
        ) as db:
            result = db.execute(sql, parameters or None)
            return result.fetchall() if result.description else None

    def read(self, *tables):
        """Polars reads them from the bucket, on a host that has no home. Gives them as Parquet files."""
        self.control.run(sys.executable, "-c", _READ, f"s3://{BUCKET}/tables", *tables)
        return [self.control.disk / f"{name}.parquet" for name in tables]

    def memory(self, title):
        """In MB, resident. Hosts of their own could share no pages."""
        total = 0
        for process in self.processes[title].children(recursive=True):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total / 1e6

    def wait_for(self, what, condition, seconds=600):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, f"Waited in vain for {what}.\n{self.log('daemon')[-6000:]}"
            time.sleep(0.5)
        print(f"{time.monotonic() - self._began:5.0f} s: {what}", flush=True)
        return found


@contextmanager
def running_fleet(logs=None):
    """With its storage started. The hosts' logs are copied into the folder `logs` at the end."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)  # PostgreSQL has a user of its own
        try:
            with network_of(folder, "storage", "control", *MACHINES) as network:
                (fleet := Fleet(network)).start_storage()
                yield fleet
        finally:
            for file in folder.glob("*.log") if logs else ():
                shutil.copy(file, logs)


def _ask(url, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(
        urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=300
    ) as reply:
        return reply.read() or True


def _answers(ask, *arguments, **options):
    with suppress(OSError, psycopg.OperationalError):
        return ask(*arguments, **options)
    return None
