PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA ?= ../shared/data

.PHONY: demo test lint bench

test lint bench: export TROTH_ENCODING = gpt2

demo: $(VENV)/.installed
	@$(BIN)/troth demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest

# mypy cannot follow the package-dir mapping, so it reads the packages through links.
lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types/troth
	for part in memory guards integration; do ln -sfn ../../../$$part build/types/troth/$$part; done
	cd build/types && PYTHONPATH=. $(abspath $(BIN))/lint-imports --config ../../pyproject.toml --no-cache
	cd build/types && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml -p troth > mypy.txt; cat mypy.txt
	grep -q "no issues found in $$(find memory guards integration -name '*.py' | wc -l | tr -d ' ') source" build/types/mypy.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@ $(VENV)/.installed
