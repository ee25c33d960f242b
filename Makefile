# Each target installs what it needs into .venv. uv creates that environment on the version in
# .python-version, and downloads that interpreter if the machine lacks it. Without uv on the PATH,
# any Python 3 installs it into .uv.
PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --compile-bytecode --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-quick test-wheel lint docs

# make demo [DUMP=path-or-URL] [QUESTION="..."] [ENCODER=none]
# The script reads these variables from the environment.
demo: .venv/base
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh scripts/demo.sh

test: .venv/dev
	$(PYTEST)

test-quick: .venv/dev
	$(PYTEST) -m "not slow"

test-wheel: | $(UV)
	UV="$(abspath $(UV))" sh scripts/test_wheel.sh

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/base
	$(BIN)/python -m scripts.command_reference
	$(BIN)/python -m scripts.python_reference

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/python $(UV)
	$(INSTALL) --python $(BIN)/python --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python $(UV)
	$(INSTALL) --python $(BIN)/python --editable '.[neural,cluster,dev]'
	touch $@ .venv/base
