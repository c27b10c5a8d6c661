PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST = $(BIN)/pytest -n auto --dist worksteal $(PYTEST_FLAGS)

.PHONY: demo test test-slow lint docs

demo: $(VENV)/runtime-installed
	PATH="$(abspath $(BIN)):$$PATH" sh fixtures/demo.sh build/demo

test: $(VENV)/dev-installed
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/dev-installed
	$(PYTEST) -m slow

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: $(VENV)/docs-installed
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs
	@echo "Open build/docs/docs/index.html"

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e . numpy
	$(BIN)/python -m compileall -q kstore cli
	touch $@

$(VENV)/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q kstore cli
	touch $@

$(VENV)/docs-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[docs]'
	touch $@
