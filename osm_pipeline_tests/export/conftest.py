import pytest
from click.testing import CliRunner

from osm_pipeline.cli import cli
from osm_pipeline_tests.export.homes import updated_sample


@pytest.fixture
def sample(tmp_path_factory):
    return updated_sample(tmp_path_factory.getbasetemp())


@pytest.fixture
def export():
    """Runs the command, checks its exit code, and returns what it printed."""

    def run(home, *arguments, exit_code=0):
        command = ["export", *map(str, arguments), "--home", str(home.path)]
        result = CliRunner().invoke(cli, command, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "exports" / "out"
