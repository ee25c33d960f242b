"""Checking that an optional extra is installed, and saying how to install it."""

import shlex
import sys
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec

from threadwise.errors import ThreadwiseError

DISTRIBUTION_NAME = "threadwise"


def require_extra(extra: str, module_names: Iterable[str]) -> None:
    """Raise a `ThreadwiseError` with an install command if one of `module_names` is missing."""
    missing_names = [name for name in module_names if find_spec(name) is None]
    if missing_names:
        raise ThreadwiseError(
            f"This needs the {extra} extra ({', '.join(missing_names)} not found). "
            f"Install it with: {build_install_command(extra)}"
        )


def build_install_command(extra: str) -> str:
    """Return a shell command that installs `extra` into the running interpreter's environment.

    It lists the extra's requirements. threadwise is on no package index, so `threadwise[extra]`
    could resolve to an unrelated package, and the source that it was installed from may be gone.
    """
    try:
        distribution = metadata.distribution(DISTRIBUTION_NAME)
    except metadata.PackageNotFoundError:
        command = shlex.join([sys.executable, "-m", "pip", "install", f".[{extra}]"])
        return f"{command} (in the threadwise source directory)"

    installer = (distribution.read_text("INSTALLER") or "").strip()
    if installer == "uv":  # whose environments have no pip
        arguments = ["uv", "pip", "install", "--python", sys.executable]
    else:
        arguments = [sys.executable, "-m", "pip", "install"]
    for requirement in distribution.requires or []:
        specifier, _, marker = requirement.partition(";")
        if f"extra == '{extra}'" in marker.replace('"', "'"):
            arguments.append(specifier.strip())
    return shlex.join(arguments)
