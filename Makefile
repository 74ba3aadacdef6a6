VENV := .venv
BIN := $(VENV)/bin
DEMO ?= $(HOME)/.cache/hpctorch-demo

.PHONY: setup quick test real frameworks lint sbatch docs bench demo

setup: $(VENV)/installed

$(VENV)/installed: setup.cfg
	python3 -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

quick: setup
	$(BIN)/pytest --numprocesses=2 --ignore=tests/builds --ignore=tests/real --ignore=tests/frameworks

test: lint
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder --ignore=tests/real --ignore=tests/frameworks

real: setup
	$(BIN)/pytest tests/real

frameworks: setup
	$(BIN)/pytest tests/frameworks

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sbatch docs: setup
	$(BIN)/python tools/profile_schema.py
	$(BIN)/python tools/generate.py $@

bench: setup
	LAB_SOURCES='$(DEMO)/sources' LAB_MODULES='$(CURDIR)/tests/lab/modules' \
	  $(BIN)/python tools/bench '$(DEMO)/hpctorch-lab' $(CASES)

demo: setup
	tools/demo '$(DEMO)'
