PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/ganblot synth --out demo

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python bench/synth_throughput.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Built against this environment's torch, which saves downloading a second one. The old libraries
# go first, so that a failed build cannot pass for a good one.
.venv/installed: pyproject.toml setup.py $(wildcard csrc/*/*.*) | $(BIN)/python
	$(BIN)/pip install -q "setuptools>=77" ninja numpy "torch>=2.11"
	rm -f ganblot_fast/_*_kernels*.so
	$(BIN)/pip install -q --no-build-isolation -e .
	$(BIN)/ganblot doctor
	touch $@

.venv/installed-dev: pyproject.toml | .venv/installed
	$(BIN)/python -c "import tomllib; \
	extras = tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']; \
	print(*sum(extras.values(), []), sep='\n')" > .venv/extras.txt
	$(BIN)/pip install -q -r .venv/extras.txt
	touch $@
