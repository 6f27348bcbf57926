PYTHON ?= python3
CORES ?= all
BIN := .venv/bin

.PHONY: run test lint setup

run: setup
	$(BIN)/snakemake --cores $(CORES) --quiet rules host

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

setup: .venv/installed

.venv/installed: pyproject.toml envs/requirements.lock
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "querybench needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint envs/requirements.lock --editable '.[dev]'
	touch $@
