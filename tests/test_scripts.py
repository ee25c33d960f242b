"""The runnable modules outside the package still match the interfaces that they import."""

from importlib import import_module
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parents[1]
MODULE_NAMES = [
    f"{package}.{path.stem}"
    for package in ("benchmarks", "training")
    for path in sorted((ROOT_DIRECTORY / package).glob("[!_]*.py"))
]


@pytest.mark.slow
@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_imports(module_name):
    assert import_module(module_name).__doc__
