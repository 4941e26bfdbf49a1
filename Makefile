PYTHON ?= python3
BIN := .venv/bin

.PHONY: study compiled test test-first-half test-second-half test-long test-slurm test-lowest test-wheel docs lint benchmark

study: .venv/.product
	$(BIN)/hmstudy run studies/paper.toml

# Fills Numba's cache, so that the tests' many processes do not each compile the same code.
compiled: .venv/.development
	$(BIN)/python -c 'from hmstudy.study.warming import warm_up; warm_up()'

test: compiled
	$(MAKE) -j2 test-first-half test-second-half

# Two processes share the tests, in halves that take about as long.
SECOND_HALF := tests/analysis tests/campaign tests/cli tests/emulators tests/fields tests/match/test_real_ensembles.py \
	tests/nroy tests/report tests/simulators tests/store tests/study tests/test_machines.py tests/test_wrong_arguments.py

test-first-half:
	$(BIN)/pytest $(addprefix --ignore=,$(SECOND_HALF))

test-second-half:
	$(BIN)/pytest -p no:cacheprovider $(SECOND_HALF)

test-long: .venv/.development
	$(BIN)/pytest -m long

# Installs the wheel by itself, far from this checkout, and runs a study with it.
test-wheel: .venv/.development
	UV=$(CURDIR)/$(BIN)/uv sh tests/wheel.sh

test-lowest: .venv/.development
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-lowest --resolution lowest-direct --editable '.[dev]'
	$(MAKE) BIN=.venv-lowest/bin test

# Needs root, and Debian's slurm-wlm and munge. The cluster lives in a namespace that has only loopback, where Slurm
# resolves no address unless there is one besides 127.0.0.1.
test-slurm: .venv/.development
	HMSTUDY_TEST_SLURM=1 unshare --net sh -c \
		'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec $(BIN)/pytest tests/slurm'

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.development
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/manual
	@echo build/manual/index.html

benchmark: .venv/.development
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet 'uv>=0.8,<1'
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@ .venv/.product
