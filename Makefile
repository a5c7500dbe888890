PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint benchmark dist

demo: .venv/installed
	@$(BIN)/ilfate demo

test: .venv/installed-test
	$(BIN)/python -m pytest -n auto --dist loadfile $(PYTEST_ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python benchmarks/run.py $(BENCHMARKS)

# The standalone program takes in whatever its environment holds, so that is a separate one.
dist: build/venv/created
	$(subst .venv,build/venv,$(BIN))/python packaging/make.py $(DIST)

build/venv/created: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear build/venv
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$*]'
	touch $@
