"""The map in this process, or as the real command."""

import html
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import uvicorn
from starlette.testclient import TestClient

from osm_pipeline._util.addresses import LOOPBACK
from osm_pipeline.web import maplibre
from osm_pipeline.web.app import create_app
from osm_pipeline_tests.needs import missing

HOSTILE = "<img src=x onerror=alert(1)></script><script>alert(2)</script>\"'&amp;"


def client_for(home, dagster_url=None):
    return TestClient(create_app(home, dagster_url), base_url="http://127.0.0.1:3001")


def local_maplibre():
    return maplibre.local_folder() or missing("MapLibre (`npm install --no-package-lock`)")


def command(home, name, *arguments):
    return [sys.executable, "-m", "osm_pipeline", name, "--home", str(home.path), *map(str, arguments)]


@contextmanager
def served(home, dagster_url=None):
    """Yields the URL of a real server on a thread, which saves the command's start-up."""
    site = uvicorn.Server(uvicorn.Config(create_app(home, dagster_url), log_config=None, ws="none"))
    with LOOPBACK.listen(0, "--port") as listener:
        thread = threading.Thread(target=site.run, args=[[listener]])
        thread.start()
        try:
            yield LOOPBACK.url(listener.getsockname()[1])
        finally:
            site.should_exit = True
            thread.join()


@contextmanager
def serving(home, *arguments, **environment):
    """Yields the URL that `serve` prints, and checks that SIGTERM ends it quietly."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        command(home, "serve", *arguments), env=os.environ | environment, **pipes
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)


def text_of(response):
    """What a reader sees in the panel."""
    panel = re.search(r"<main.*?<footer", response.text, re.DOTALL)[0] + ">"
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub("</?bdi>", "", panel))).split())


def data_of(response, id):
    return json.loads(re.search(f'id="{id}">(.*?)</script>', response.text)[1])


def shapes_of(response):
    shapes = data_of(response, "overlay")["shapes"]["features"]
    return [(shape["properties"]["role"], shape["geometry"]["coordinates"]) for shape in shapes]


def opl(text):
    return "".join(f"%{ord(character):x}%" for character in text)
