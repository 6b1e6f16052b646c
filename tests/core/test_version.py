import tomllib
from pathlib import Path

from tests.helpers import run_cli


def test_the_package_reports_the_version_it_is_built_as():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert run_cli("--version").output.split()[-1] == project["project"]["version"]
