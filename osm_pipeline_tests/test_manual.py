"""Runs the manual: the `osm-pipeline` lines of its sh blocks, and its sql, python and toml blocks."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from docs.generate import pages
from osm_pipeline.config.home import HOME_VARIABLE, Home
from osm_pipeline.config.settings import Settings
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.sample import write_sample
from osm_pipeline_tests.command import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
STEP_BY_STEP = (
    "spatial.md",
    "python-products.md",
    "inputs.md",
    "roads.md",
    "quality.md",
    "basemap.md",
    "tilesets.md",
)  # their queries read what their settings build
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("manual")]


def blocks(page, languages=("sh", "sql", "toml", "python")):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def follow(page, home):
    """Saves a page's settings and its file in the home, as its reader would, and refreshes."""
    home.settings_file.write_text("\n".join(text for _, text in blocks(page, ["toml"])))
    for name in re.findall(r"in the home as `(\w+\.\w+)`", page.read_text()):
        (home.path / name).write_text(blocks(page, ["python", "csv"])[0][1])
    run(home, "refresh")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    sample, home = write_sample(folder / "sample"), Home(folder / "var")
    run(home, "load", sample.extract, "--feed", sample.feed)
    run(home, "update")
    return folder


def run_lines(home, text):
    """Returns what the commands printed."""
    commands = [
        shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("osm-pipeline")
    ]
    assert "://" not in str(commands), "an example that needs a server belongs in a text block"
    return "".join(run(home, *words[1:]).output for words in commands)


def test_the_tutorial_prints_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home, printed = Home(tmp_path / "var"), ""
    for language, text in blocks(TUTORIAL, ("sh", "toml", "text")):
        if language == "toml":
            home.settings_file.write_text(text)
        elif language == "sh":
            printed = run_lines(home, text)
        elif not text.startswith("osm-pipeline"):
            assert re.search(".*".join(map(re.escape, re.split(r"\s*[…\n]\s*", text))), printed, re.DOTALL), (
                text
            )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_the_examples_work_on_the_sample_town(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(HOME_VARIABLE, raising=False)
    home = Home(tmp_path / "var")
    for language, text in blocks(page):
        if language == "sql":
            assert run(home, "sql", "--json", "--", text).stdout != "[]\n", text
        elif language == "toml":
            given = tomllib.loads(text)
            msgspec.convert(given, Mapping if "class" in given else Settings)
            if page.name in STEP_BY_STEP:
                follow(page, home)
        elif language == "python":
            exec(text, {})
        else:
            run_lines(home, text)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}


def test_links_lead_somewhere_and_the_readme_has_one_to_each_page():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_reference_is_what_the_code_gives():
    stale = [file.name for file, text in pages().items() if file.read_text(encoding="utf-8") != text]
    assert stale == [], "run `make docs`"
