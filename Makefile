# Needs Python 3.11 or 3.12. Each target sets up $(VENV) first, with the versions that CI tests.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null \
	&& echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q -rs -n auto --maxprocesses=4

.PHONY: quick install install-benchmark test test-slow lint lock

quick: $(VENV)/.installed
	$(BIN)/drqv2 train --preset=quick --task=cartpole_swingup $(FLAGS)

install: $(VENV)/.installed

# PyTorch is large, and differs by platform, so it stays out of requirements.lock.
install-benchmark: $(VENV)/.installed
	$(BIN)/pip install -c requirements.lock -e ".[benchmark]" torch==2.13.0

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p drqv2 -p benchmarks

lock: $(BIN)/pip
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q setup.py --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Install Python 3.11 or 3.12, or set PYTHON=/its/path."; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.py requirements.lock | $(BIN)/pip
	$(BIN)/pip install -c requirements.lock -e .
	@touch $@

$(VENV)/.installed-dev: setup.py requirements.lock | $(BIN)/pip
	$(BIN)/pip install -c requirements.lock -e ".[dev]"
	@touch $@ $(VENV)/.installed
