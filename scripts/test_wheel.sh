#!/bin/sh
# Build the wheel, install it without extras outside the checkout, and route a question with it.
set -eu

checkout=$(pwd)
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

"$UV" build --quiet --wheel --out-dir "$work_directory"
"$UV" venv --quiet "$work_directory/venv"
cp src/threadwise/sample/bicycles.jsonl "$work_directory"
cd "$work_directory"
"$UV" pip install --quiet --python venv/bin/python --constraint "$checkout/constraints.txt" ./*.whl

export THREADWISE_FORUM="$work_directory/forum"
venv/bin/threadwise --version
venv/bin/threadwise import bicycles.jsonl
venv/bin/threadwise train
venv/bin/threadwise route --json "Why do my disc brakes squeak?" >suggestions.json
venv/bin/python - <<'PYTHON'
import importlib.util
import json
from pathlib import Path

suggestions = json.loads(Path("suggestions.json").read_text(encoding="utf-8"))
assert suggestions["experts"][0]["user"] == "marta", suggestions
assert suggestions["kind"]["label"], "the wheel must contain the bundled classifier"
assert importlib.util.find_spec("torch") is None, "the base install must not need torch"
print("The installed wheel routes and classifies.")
PYTHON
