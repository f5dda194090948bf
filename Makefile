PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
NATIVE := $(wildcard src/*.pyx src/*.pxd src/simd/*)

.PHONY: demo test lint

$(VENV)/ready: pyproject.toml setup.py $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev-ready: $(VENV)/ready
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(VENV)/ready
	cd samples && $(BIN)/ffm train -k 4 -t 15 tr.ffm model
	cd samples && $(BIN)/ffm predict te.ffm model out && head -3 out

test: lint
	$(BIN)/pytest

lint: $(VENV)/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint src/*.pyx src/*.pxd
	$(BIN)/mypy
