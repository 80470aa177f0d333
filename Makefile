PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
BIN := $(VENV)/bin

.PHONY: install train test lint gpu-check

install: $(VENV)/.installed

# One install serves every target, so nothing needs the network afterwards.
$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("Python 3.11 to 3.13 is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

train: install
	$(BIN)/python train.py model=cbhg $(ARGS)

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Only one file of SpeechBrain is timed, so it needs none of its dependencies.
gpu-check: install
	$(BIN)/python -m pip install --quiet --no-deps speechbrain==1.1.2
	$(BIN)/python -m benchmarks.gpu_check --device $(DEVICE)
