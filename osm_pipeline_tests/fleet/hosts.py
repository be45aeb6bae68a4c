"""Hosts made of namespaces, each with its own network, processes, name and disk, on a switch of their own.

No namespace has a name. Each lasts only while its first process can read a pipe from ours, so nothing is
left behind even after a kill. No route leads out of them.
"""

import ctypes
import os
import shlex
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from osm_pipeline_tests.needs import missing, program

SWITCH = "10.77.0.1"
CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]


def require_namespaces():
    for name in ("ip", "unshare", "nsenter", "mount", "hostname"):
        program(name)
    if os.geteuid() or subprocess.run([*CONTAINER, "--net", "true"], capture_output=True).returncode:
        missing("root, with the right to make namespaces,")


class Host:
    def __init__(self, network, name, address):
        self.name, self.address, self._network = name, address, network
        self.disk = network.folder / "disks" / name  # the host sees it as `network.disk`, and no other
        self.disk.mkdir(parents=True)
        self._first, self._started, self.boots = None, [], 0

    def boot(self):
        network, self.boots = self._network, self.boots + 1
        steps = (
            ["hostname", self.name],
            ["mount", "--bind", self.disk, network.disk],
            ["mount", "-t", "tmpfs", "none", self.disk.parent],
            ["mount", "--bind", network.folder / "hosts", "/etc/hosts"],
            ["echo"],
            ["cat"],
            ["true"],  # so that the shell stays, and collects orphans
        )
        script = " && ".join(shlex.join(map(str, each)) for each in steps)
        self._first = _hold([*CONTAINER, "--net", "sh", "-c", script])
        (self._init,) = psutil.Process(self._first.pid).children()
        self._port, mac = f"{self.name}.{self.boots}", f"02:00:00:00:00:{self.address.split('.')[-1]}"
        _ip(f"link add {self._port} up type veth peer name eth0 address {mac} netns {self._init.pid}")
        for line in ("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"):
            self.run("ip", *line.split())
        self.reconnect()

    def kill(self):
        """As in a power cut: no process ends in order, and no connection is closed."""
        if self._first and self._first.poll() is None:
            with suppress(subprocess.CalledProcessError):  # it may have failed to boot
                self.cut_off()
            self._first.communicate()
        while self._started:
            self._started.pop().wait()

    def cut_off(self):
        """Its packets vanish, and nobody is told."""
        _ip(f"link set {self._port} nomaster")

    def reconnect(self):
        _ip(f"link set {self._port} master switch")

    def run(self, *command, code=0, **options):
        done = subprocess.run(**self._inside(command, **options), capture_output=True, text=True)
        assert done.returncode == code, f"{command} on {self.name}: {done.stdout}{done.stderr}"
        return done.stdout + done.stderr if code else done.stdout

    def start(self, title, *command, **options):
        """Gives a process that has all of the command's as its descendants."""
        with (self._network.folder / f"{self.name}-{title}.log").open("a") as log:
            self._started.append(subprocess.Popen(**self._inside(command, **options), stdout=log, stderr=log))
        return psutil.Process(self._started[-1].pid)

    def _inside(self, command, cwd=None, user=None, env=None):
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--pid", "--uts"]
        become = [f"--setuid={user.pw_uid}", f"--setgid={user.pw_gid}"] if user else []
        own = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        own |= dict.fromkeys(("HOME", "TMPDIR"), str(self._network.disk))
        return {
            "args": [*enter, *become, "env", f"--chdir={cwd or self._network.disk}", *map(str, command)],
            "env": own | self._network.environment | (env or {}),
            "stdin": subprocess.DEVNULL,
        }


class Network:
    def __init__(self, folder, names):
        self.folder, self.disk, self.environment = folder, folder / "disk", {}
        self.disk.mkdir()
        self.hosts = {name: Host(self, name, f"10.77.0.{n}") for n, name in enumerate(names, start=10)}
        lines = [f"{each.address} {each.name}\n" for each in self.hosts.values()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))


@contextmanager
def network_of(folder, *names):
    """Within the block, this thread and those that it starts are on the switch too, and nowhere else."""
    require_namespaces()
    with ExitStack() as stack:
        switch = stack.enter_context(_hold(["unshare", "--net", "sh", "-c", "echo && cat"]))
        stack.callback(_enter, stack.enter_context(Path("/proc/thread-self/ns/net").open()))
        _enter(stack.enter_context(Path(f"/proc/{switch.pid}/ns/net").open()))
        _ip("link set lo up")
        _ip("link add switch address 02:00:00:00:00:01 up type bridge")
        _ip(f"address add {SWITCH}/24 dev switch")
        network = Network(folder, names)
        for host in network.hosts.values():
            stack.callback(host.kill)
            host.boot()
        yield network


def _hold(command):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline(), f"{command} failed"
    return process


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")


def _ip(line):
    subprocess.run(["ip", *line.split()], check=True)
