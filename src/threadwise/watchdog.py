"""Ending a worker process when its parent is killed and cannot terminate it."""

import os
import threading
import time

POLL_INTERVAL_SECONDS = 0.2


def exit_with_parent(parent_pid: int) -> None:
    """Exit this process, without cleanup, as soon as its parent is no longer `parent_pid`.

    The parent passes its own id because it may die before the child has started.
    """
    if os.name != "posix":  # only POSIX gives an orphan a new parent id
        return

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(POLL_INTERVAL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
