# Every target creates the environment if it is missing.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Pinned for development only; the package itself accepts a range.
TORCH ?= torch==2.13.0

.PHONY: demo test test-slow test-gpu lint

demo: $(VENV)/.installed
	$(BIN)/remnant demo --out remnant-demo $(ARGS)

# Tiny models gain little from a second thread, and much from a second process.
test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-slow: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --maxschedchunk 1 -m slow $(ARGS)

test-gpu: $(VENV)/.installed-dev
	$(BIN)/pytest -m gpu tests/test_gpu.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
