PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin

.PHONY: run test test-slow test-photographs check docs install

run: install
	$(BIN)/python runners/population.py --agents configs/mixed.yaml

test: install
	$(BIN)/pytest -n 2

# Kills at random moments, a Dask cluster, the manual's examples, a wheel in a new venv, and the like.
test-slow: install
	$(BIN)/pytest -n 2 -m slow

# Needs REFPOP_CUB=path/to/CUB_200_2011, and downloads pretrained weights.
test-photographs: install
	$(BIN)/pytest -m photographs

check: install build/typing/refpop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the manual's tables of keys from the schemas.
docs: install
	$(BIN)/python -m refpop.runners.config.reference docs

install: .venv/installed

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

# Type checkers cannot follow the folder mapping in pyproject.toml, so they get a folder named refpop.
build/typing/refpop:
	mkdir -p build/typing
	ln -sfn ../.. $@
