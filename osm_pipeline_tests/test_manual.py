"""Runs the manual: the `osm-pipeline` lines of its sh blocks, and its sql, python and toml blocks."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from osm_pipeline.config.home import HOME_VARIABLE, Home
from osm_pipeline.config.settings import Settings
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.sample import write_sample
from osm_pipeline_tests.command import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STEP_BY_STEP = ("spatial.md", "python-products.md")  # their queries read what their settings build
pytestmark = pytest.mark.xdist_group("manual")


def blocks(page):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in ("sh", "sql", "toml", "python")]


def follow(page, home):
    """Saves a page's settings and its Python file in the home, as its reader would, and refreshes."""
    of = {kind: [text for language, text in blocks(page) if language == kind] for kind in ("toml", "python")}
    home.settings_file.write_text("\n".join(of["toml"]))
    for name in re.findall(r"in the home as `(\w+\.py)`", page.read_text()):
        (home.path / name).write_text(of["python"][0])
    run(home, "refresh")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    sample, home = write_sample(folder / "sample"), Home(folder / "var")
    run(home, "load", sample.extract, "--feed", sample.feed)
    run(home, "update")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_work_on_the_sample_town(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(HOME_VARIABLE, raising=False)
    home = Home(tmp_path / "var")
    for language, text in blocks(page):
        if language == "sql":
            text = text.replace("'river', 100)", "'river', 200)")  # as its page advises for this town
            assert run(home, "sql", "--json", "--", text).stdout != "[]\n", text
        elif language == "toml":
            given = tomllib.loads(text)
            msgspec.convert(given, Mapping if "class" in given else Settings)
            if page.name in STEP_BY_STEP:
                follow(page, home)
        elif language == "python":
            if "from osm_pipeline" in text:  # the PostGIS recipe has a test of its own
                exec(text, {})
        else:
            for words in (shlex.split(line, comments=True) for line in text.splitlines()):
                if words[:1] == ["osm-pipeline"]:
                    assert "://" not in " ".join(words), (
                        "an example that needs a server belongs in a text block"
                    )
                    run(home, *words[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
