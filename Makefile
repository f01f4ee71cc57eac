PYTHON ?= python3
VENV ?= .venv
GENERIC = tests/kernels/test_generic.py

.PHONY: demo test lint docs

demo: $(VENV)/.base
	$(VENV)/bin/alsh demo

# The kernels compile for this processor while the first run compiles them for a generic one.
test: $(VENV)/.test
	$(VENV)/bin/alsh warmup -q & $(VENV)/bin/pytest -q $(GENERIC) && wait $$!
	$(VENV)/bin/pytest -q -n 2 --dist loadfile --ignore $(GENERIC)

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.docs
	$(VENV)/bin/mkdocs build --strict

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q --no-compile -e .
	touch $@

$(VENV)/.%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q --no-compile -e ".[$*]"
	touch $@
