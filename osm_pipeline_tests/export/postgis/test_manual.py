"""Runs the commands and queries of docs/postgis.md, as printed but for the database's address."""

import re
import shlex
import shutil

from osm_pipeline.config.home import Home
from osm_pipeline_tests.command import run
from osm_pipeline_tests.export.homes import updated_sample
from osm_pipeline_tests.export.postgis.conftest import MARKS
from osm_pipeline_tests.test_manual import ROOT

pytestmark = MARKS


def test_the_page_works_on_the_sample_town(postgis, tmp_path, tmp_path_factory):
    home = Home(shutil.copytree(updated_sample(tmp_path_factory.getbasetemp()).path, tmp_path / "home"))
    page = (ROOT / "docs" / "postgis.md").read_text().replace("postgresql://osm@localhost/gis", postgis.url)
    for language, text in re.findall(r"^```(shell|pgsql|toml)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "toml":
            home.settings_file.write_text(text)
        elif language == "pgsql":
            assert postgis.sql(text), text
        else:
            for words in (shlex.split(line, comments=True) for line in text.splitlines()):
                if words[0] == "osm-pipeline":
                    run(home, *words[1:])
    postgis.schema = "osm"
    assert len(postgis.sql("SELECT table_name FROM osm_pipeline_sync")) == 5
    postgis.assert_equal(home)
