"""Runs the manual's sh, sql, python and toml blocks, and checks its links and the messages that it quotes."""

import ast
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from docs.generate import pages
from osm_pipeline.cli import cli
from osm_pipeline.config.home import HOME_VARIABLE, Home
from osm_pipeline.config.settings import Settings
from osm_pipeline.features.mapping import Mapping
from osm_pipeline.sample import write_sample
from osm_pipeline_tests.command import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FROM_SCRATCH = ("tutorial.md", "basemap.md", "roads.md", "inputs.md", "delta.md")
# Their queries read what their settings build.
STEP_BY_STEP = ("spatial.md", "python-products.md", "quality.md", "tilesets.md")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("manual")]


def blocks(page, languages=("sh", "sql", "toml", "python")):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def follow(page, home):
    """Saves a page's settings and its file in the home, as its reader would, and refreshes."""
    home.settings_file.write_text("\n".join(text for _, text in blocks(page, ["toml"])))
    for name in re.findall(r"Save\sit\sas\s`var/(\w+\.py)`", page.read_text()):
        (home.path / name).write_text(blocks(page, ["python"])[0][1])
    run(home, "refresh")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    sample, home = write_sample(folder / "sample"), Home(folder / "var")
    run(home, "load", sample.extract, "--feed", sample.feed)
    run(home, "update")
    return folder


def run_lines(text):
    """Runs the `osm-pipeline` lines just as they are printed, and returns what they say."""
    assert "://" not in text, "an example that needs a server belongs in a text block"
    printed = ""
    for line in re.findall(r"(?m)^osm-pipeline (.*)", text):
        result = CliRunner().invoke(cli, shlex.split(line, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        printed += result.output
    return printed


@pytest.mark.parametrize("name", FROM_SCRATCH)
def test_a_recipe_works_in_an_empty_folder_and_prints_what_it_says(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(HOME_VARIABLE, raising=False)
    settings, printed, outputs = Home(tmp_path / "var").settings_file, "", 0
    page = (ROOT / "docs" / name).read_text()
    for prose, language, text in re.findall(r"(?ms)(.*?)^```(\w+)\n(.*?)^```", page):
        if saved := re.search(r"Save\sthis\sas\s`(\S+)`", prose):
            Path(saved[1]).write_text(text)
        elif language == "sh":
            printed = run_lines(text)
        elif language == "python":
            exec(text, {})
            printed = capsys.readouterr().out
        elif language == "toml":
            msgspec.convert(tomllib.loads(text), Settings)
            if settings.exists():
                settings.write_text(settings.read_text() + text)
                run_lines("osm-pipeline refresh")
        elif language == "text" and not prose.strip():
            parts = re.split(r"\s*[…\n]\s*", text.strip())
            assert re.search(r".*".join(map(re.escape, parts)), printed, re.DOTALL), f"{text}\n{printed}"
            outputs += 1
    assert outputs


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.name not in FROM_SCRATCH],
    ids=lambda page: page.name,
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
            run_lines(text)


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


def wording(node):
    """A string's text, with … for each value that is put into it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(wording(each) or "…" for each in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


@pytest.fixture(scope="module")
def strings_in_the_source():
    trees = (ast.parse(file.read_text()) for file in (ROOT / "osm_pipeline").rglob("*.py"))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return "\n".join(filter(None, (wording(node) for node in nodes if node not in docstrings)))


def test_troubleshooting_quotes_real_messages(strings_in_the_source):
    cells = re.findall(r'(?m)^\| (".*?) \|', (ROOT / "docs" / "troubleshooting.md").read_text())
    quoted = [each for cell in cells for each in re.findall(r'"(.+?)"', cell)]
    assert quoted and [each for each in quoted if each not in strings_in_the_source] == []


def test_messages_name_pages_by_their_titles(strings_in_the_source):
    titles = {page.read_text().partition("\n")[0].removeprefix("# ") for page in PAGES}
    named = re.findall(r"manual's page (?:“(.+?)”)?", strings_in_the_source)
    assert named and set(named) <= titles


def test_the_reference_is_what_the_code_gives():
    stale = [file.name for file, text in pages().items() if file.read_text(encoding="utf-8") != text]
    assert stale == [], "run `make docs`"
