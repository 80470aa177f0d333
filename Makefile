PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
BIN := $(VENV)/bin

.PHONY: install train test test-slow lint gpu-check timit

install: $(VENV)/.installed

# One install serves every target, so nothing needs the network afterwards.
$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11, 4) <= sys.version_info[:3] < (3, 14) or sys.exit("Python 3.11.4 to 3.13 is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

train: install
	$(BIN)/python train.py model=cbhg $(ARGS)

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow" $(ARGS)

# The tests that start other processes, or that train for longer.
test-slow: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Only one file of SpeechBrain is timed, so it needs none of its dependencies.
gpu-check: install
	$(BIN)/python -m pip install --quiet --no-deps speechbrain==1.1.2
	$(BIN)/python -m benchmarks.gpu_check --device $(DEVICE)

timit: install
	@test -n "$$ROOT" || { echo "Say where the corpus is: make timit ROOT=PATH" >&2; exit 1; }
	$(BIN)/python -m benchmarks.timit "$$ROOT" $(ARGS)
