PYTHON ?= python3
BIN := .venv/bin

.PHONY: study test test-code test-ensembles lint benchmark

study: .venv/.product
	$(BIN)/hmstudy run studies/paper.toml

test: .venv/.development
	$(MAKE) -j2 test-code test-ensembles

# The public ensembles take minutes to fit, so they have a process of their own.
test-code:
	$(BIN)/pytest --ignore tests/match/test_real_ensembles.py

test-ensembles:
	$(BIN)/pytest -p no:cacheprovider tests/match/test_real_ensembles.py

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.development
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.product
