import subprocess
import sys

import pytest

from threadwise.extras import build_install_command
from threadwise.sample import SAMPLE_PATH

MAIN_WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from threadwise.cli import main; main()"


def classify_without_ray(forum_directory, *options):
    command = [sys.executable, "-c", MAIN_WITHOUT_RAY, "classify", "--threads", SAMPLE_PATH]
    command += ["--forum", forum_directory, *options]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_only_cluster_option_requires_ray(tmp_path):
    assert "factual" in classify_without_ray(tmp_path).stdout
    process = classify_without_ray(tmp_path, "--cluster", "auto")
    assert process.returncode == 1
    assert process.stderr.startswith("Error: This needs the cluster extra (ray")
    assert build_install_command("cluster") in process.stderr
