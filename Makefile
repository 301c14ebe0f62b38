PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
# A worker that runs models needs up to 6 GB.
PYTEST_WORKERS ?= --numprocesses 2 --dist worksteal

.PHONY: demo test test-fast lint docs

demo: .venv/installed
	$(BIN)/hopscope demo

test: .venv/installed
	$(BIN)/pytest $(PYTEST_WORKERS)

test-fast: .venv/installed
	$(BIN)/pytest $(PYTEST_WORKERS) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	if command -v biome > /dev/null; then biome ci; else echo "biome is not installed, so the pages were not linted"; fi

docs: .venv/installed
	$(BIN)/python scripts/generate_reference.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
