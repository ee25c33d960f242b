"""The error from importing a module that needs the `neural` extra without it."""

import subprocess
import sys

import pytest

from threadwise.extras import build_install_command

pytestmark = pytest.mark.slow

MODULE_NAMES = [
    "threadwise.experiments.expertplm_studies",
    "threadwise.experiments.orca.comparison",
    "threadwise.rankers.expertplm.training.encoder",
]
SCRIPT = """
import sys
from importlib import import_module
from threadwise.errors import ThreadwiseError
sys.modules["torch"] = None
for module_name in sys.argv[1:]:
    try:
        import_module(module_name)
    except ThreadwiseError as error:
        print(error)
"""


def test_import_without_torch_names_install_command():
    command = [sys.executable, "-c", SCRIPT, *MODULE_NAMES]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.count(build_install_command("neural")) == len(MODULE_NAMES)
