# Needs Python 3.11 or 3.12. Each target sets up $(VENV) first, with the versions that CI tests.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null \
	&& echo $$p && break; done)
VENV ?= .venv
REVERB_VENV ?= .venv-reverb
CUDA_VENV ?= .venv-cuda
OLDEST_VENV ?= .venv-oldest
BIN := $(VENV)/bin
PYTEST_FLAGS := -q -rsfE -n auto --maxprocesses=4 --dist=worksteal
PYTEST := $(BIN)/pytest $(PYTEST_FLAGS)
ISOLATED_PYTEST := $(BIN)/python -m tests.support.isolated $(PYTEST)
REVERB_PYTEST := $(REVERB_VENV)/bin/python -m tests.support.isolated $(REVERB_VENV)/bin/pytest $(PYTEST_FLAGS)
# pip would search for many minutes.
OLDEST_INSTALL := $(OLDEST_VENV)/bin/uv pip install -q -p $(OLDEST_VENV) -c $(OLDEST_VENV)/oldest.txt
# Tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quick install install-benchmark install-peers install-cuda install-simulators compile-for-gpu test test-slow test-full test-ray test-reverb test-oldest check-weights check-staleness check-gpu docs lint lock

quick: $(VENV)/.installed
	$(BIN)/drqv2 train --preset=quick --task=cartpole_swingup $(FLAGS)

install: $(VENV)/.installed

# PyTorch is large, and differs by platform, so it stays out of requirements.lock.
install-benchmark: $(VENV)/.installed
	$(BIN)/pip install -c requirements.lock -e ".[benchmark]" torch==2.13.0

install-peers: install-benchmark
	$(BIN)/pip install -c requirements.lock -e ".[peers]" torch==2.13.0

# Apart from the rest, since PyTorch brings CUDA libraries of its own.
install-cuda: $(CUDA_VENV)/.installed

# Those in JAX run inside the training loop, so they cannot have a Python of their own.
install-simulators: $(VENV)/.installed $(foreach name,metaworld fetch ogbench pusht robosuite,.venv-$(name)/.simulator)
	$(BIN)/pip install -c requirements.lock -r examples/simulators/jax.txt ogbench==1.2.2

compile-for-gpu: install-cuda
	$(CUDA_VENV)/bin/python -m benchmarks.compile_for_gpu $(FLAGS)

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not (slow or full or ray or hosts or reverb)"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

# These get a network with nothing but loopback, in case Ray or JAX reaches out after all.
test-ray: $(VENV)/.installed-dev
	$(ISOLATED_PYTEST) -m "(ray or hosts) and not (reverb or full)"

# Reverb's server listens on every interface, so these get a network of their own. The reference
# updates run too, since the extra brings the oldest JAX that we support.
test-reverb: $(REVERB_VENV)/.installed
	$(REVERB_PYTEST) -m "not full" tests/backends tests/agents \
		-k "test_reverb_ or test_tf_data or test_four_updates_match"

# The quick tests, with the oldest version of each package that setup.py allows.
test-oldest: $(OLDEST_VENV)/.installed
	$(OLDEST_VENV)/bin/pytest $(PYTEST_FLAGS) -m "not (slow or full or ray or hosts or reverb)"

# What is too slow for every change. Comparing weights and peers needs git's history.
test-full: $(VENV)/.installed-dev $(REVERB_VENV)/.installed install-peers install-cuda install-simulators test-oldest
	$(PYTEST) -m "full and not (ray or hosts or reverb)"
	XLA_FLAGS= $(PYTEST) tests/agents tests/kernels/test_values.py -k "official or test_values"
	$(ISOLATED_PYTEST) -m "full and (ray or hosts) and not reverb"
	$(REVERB_PYTEST) -m "full and reverb"
	$(REVERB_PYTEST) $(foreach name,drqv2 soft_agents state_agents offline_agents re3,tests/agents/test_$(name).py)
	$(MAKE) -j2 check-weights check-staleness check-gpu

# Each of these keeps only one core busy.
check-weights: $(VENV)/.installed-dev
	$(BIN)/python -m tests.compat.same_weights

check-staleness: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.staleness --check

check-gpu: install-cuda
	$(CUDA_VENV)/bin/python -m benchmarks.compile_for_gpu --check

docs: $(VENV)/.installed-dev
	$(BIN)/python -m docs.generate_tables
	$(BIN)/mkdocs build

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p drqv2 -p benchmarks

lock: $(BIN)/pip
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q setup.py --extra dev --extra minari --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock
	$(BIN)/uv pip compile -q setup.py --extra dev --extra reverb --python-version 3.11 \
		--python-platform x86_64-manylinux_2_28 --no-header --no-annotate -o requirements-reverb.lock

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Install Python 3.11 or 3.12, or set PYTHON=/its/path."; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.py requirements.lock | $(BIN)/pip
	$(BIN)/pip install -c requirements.lock -e .
	@touch $@

$(VENV)/.installed-dev: setup.py requirements.lock | $(BIN)/pip
	$(BIN)/pip install -c requirements.lock -e ".[dev,minari]"
	@touch $@ $(VENV)/.installed

$(CUDA_VENV)/.installed: setup.py requirements.lock
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/pip install -c requirements.lock -e ".[cuda]"
	@touch $@

.venv-%/.simulator: examples/simulators/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -r $<
	@touch $@

# Minari asks for NumPy 2, though all that we use of it works with the oldest too.
$(REVERB_VENV)/.installed: setup.py requirements-reverb.lock
	python3.11 -m venv $(REVERB_VENV)
	$(REVERB_VENV)/bin/pip install -c requirements-reverb.lock -e ".[dev,reverb]"
	$(REVERB_VENV)/bin/pip install -c requirements.lock --no-deps minari
	@touch $@

$(OLDEST_VENV)/.installed: setup.py tests/support/oldest.py
	python3.11 -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python tests/support/oldest.py > $(OLDEST_VENV)/oldest.txt
	$(OLDEST_VENV)/bin/pip install -q uv
	$(OLDEST_INSTALL) pytest pytest-xdist mo-gymnasium onnxruntime optuna pygame-ce tensorboard "mkdocs<2" \
		-e ".[gymnasium,hdf5,lerobot,onnx,pretrained,ray,rlax,rlds,wandb]"
	$(OLDEST_INSTALL) --no-deps minari
	@touch $@
