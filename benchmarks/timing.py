"""Measures wall-clock time and peak memory, on Linux."""

import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

KILOBYTES_PER_MEGABYTE = 1024

# A child process inherits its parent's peak RSS, so this small launcher starts the command.
# It prints the elapsed seconds and the command's peak RSS in kilobytes.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
command = [sys.executable, "-m", "threadwise", *sys.argv[1:]]
start_time = time.perf_counter()
subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    """Return the wall-clock seconds that `function(*arguments)` takes."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_median_milliseconds[T](function: Callable[[T], object], inputs: Iterable[T]) -> float:
    """Call `function` on each input, and return the median latency in milliseconds."""
    return 1000 * median(measure_seconds(function, value) for value in inputs)


def measure_command(*arguments: object) -> tuple[float, float]:
    """Run `threadwise` with `arguments`, and return its seconds and peak RSS in megabytes."""
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER_SCRIPT, *map(str, arguments)])
    elapsed_seconds, peak_kilobytes = output.split()
    return float(elapsed_seconds), int(peak_kilobytes) / KILOBYTES_PER_MEGABYTE


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Call `function` in a new process, and return its result and the peak RSS in megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        result = executor.submit(function, *arguments).result()
        peak_megabytes = executor.submit(_read_peak_megabytes).result()
    return result, peak_megabytes


def _read_peak_megabytes() -> float:
    process_status = Path("/proc/self/status").read_text()
    [peak_kilobytes] = re.findall(r"VmHWM:\s*(\d+)", process_status)
    return int(peak_kilobytes) / KILOBYTES_PER_MEGABYTE
