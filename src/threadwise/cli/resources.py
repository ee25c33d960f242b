"""Opening the forum and the cluster that a command uses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from threadwise.cli.output import redirect_background_output

if TYPE_CHECKING:
    from threadwise.cluster import Cluster
    from threadwise.forum import Forum

# This stack closes when the command ends. Each resource receives the command's exception, so a
# `Forum` can trace it to a corrupt database.
COMMAND_RESOURCES = ExitStack()


def open_forum(directory: Path | None) -> Forum:
    """Open the forum in `directory`, or the default one, until the running command ends."""
    from threadwise.forum import Forum

    return COMMAND_RESOURCES.enter_context(Forum(directory))


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[Cluster | None]:
    """Connect to the Ray cluster at `address`, or yield None if `address` is None."""
    if address is None:
        yield None
        return
    from threadwise.cluster import Cluster

    with redirect_background_output(), Cluster(address) as cluster:
        yield cluster
