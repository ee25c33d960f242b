"""The install command in the message about a missing extra."""

import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from threadwise.errors import ThreadwiseError
from threadwise.extras import build_install_command, require_extra

METADATA = """\
Name: threadwise
Version: 1
Requires-Dist: numpy>=2
Requires-Dist: ray[data]>=2.61; extra == 'cluster'
Requires-Dist: torch>=2; extra == 'neural'
"""


@pytest.mark.parametrize(
    ("installer", "expected_prefix"),
    [
        ("pip", [sys.executable, "-m", "pip", "install"]),
        ("uv", ["uv", "pip", "install", "--python", sys.executable]),
    ],
)
def test_command_uses_original_installer(tmp_path, monkeypatch, installer, expected_prefix):
    distribution_directory = tmp_path / "threadwise-1.dist-info"
    distribution_directory.mkdir()
    (distribution_directory / "METADATA").write_text(METADATA)
    (distribution_directory / "INSTALLER").write_text(f"{installer}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert shlex.split(build_install_command("cluster")) == [*expected_prefix, "ray[data]>=2.61"]


@pytest.mark.parametrize("extra", ["neural", "cluster"])
def test_error_lists_requirements_of_extra(extra):
    pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    with pytest.raises(ThreadwiseError, match=r"\(absent_module not found\)") as error:
        require_extra(extra, ["json", "absent_module"])
    for requirement in pyproject["project"]["optional-dependencies"][extra]:
        assert f"'{requirement.partition('>')[0]}>" in str(error.value)
    assert "threadwise[" not in str(error.value)
