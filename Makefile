PYTHON ?= python3
BACKEND ?= strict
PROFILE ?= quick
BIN := .venv/bin
PACKAGES := oracle strategies backends conformance reports
PYTEST := $(BIN)/pytest -n auto --dist worksteal -rfEs

.PHONY: report test test-slow test-exhaustive lint docs site

# Exit status 1 means findings, which are what the report is for.
report: .venv/installed
	$(BIN)/opconform run --backend $(BACKEND) --profile $(PROFILE) -n auto \
		--results results.json --report report.html || [ $$? -eq 1 ]

# Where Python may not write bytecode, each of the tests' many processes would compile the source.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q $(PACKAGES) benchmarks
	$(PYTEST) tests -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/python -m compileall -q $(PACKAGES) benchmarks
	$(PYTEST) tests -m "slow and not exhaustive"
	$(PYTEST) benchmarks/tests -m "not exhaustive"

# These do not fit in CI's time. Run them after a change to a strategy or a bound.
test-exhaustive: .venv/installed-dev
	$(PYTEST) tests -m exhaustive
	$(PYTEST) benchmarks/tests -m exhaustive

lint: .venv/installed-dev .typing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed-dev
	$(BIN)/python docs/generate.py
	$(MAKE) site

# Writes build/site/index.html, and fails on a broken link.
site: .venv/installed-dev .typing
	$(BIN)/mkdocs build

# mypy and mkdocstrings cannot follow the package-dir mapping, so they read these symlinks.
.typing:
	mkdir -p .typing/opconform
	for package in $(PACKAGES); do ln -sfn ../../$$package .typing/opconform/$$package; done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
