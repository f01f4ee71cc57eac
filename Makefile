PYTHON ?= python3
VENV ?= .venv
GENERIC = tests/kernels/test_generic.py

.PHONY: demo test oldest lint docs

demo: $(VENV)/.base
	$(VENV)/bin/alsh demo

# The kernels compile for this processor while the first run compiles them for a generic one.
test: $(VENV)/.test
	$(VENV)/bin/alsh warmup -q & $(VENV)/bin/pytest -q $(GENERIC) && wait $$!
	$(VENV)/bin/pytest -q -n 2 --dist loadfile --ignore $(GENERIC)

# The oldest numba, NumPy and SciPy that pyproject.toml allows. It compiles every kernel again.
oldest:
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install -q --no-compile -e . pytest hypothesis \
		numba==0.62.0 "numpy==2.0.*" "scipy==1.13.*"
	build/oldest/bin/pytest -qx --ignore $(GENERIC) tests/kernels tests/index/search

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

# The tests of alsh/gpu need no GPU, so one known PyTorch serves, and its build for the CPU will do.
$(VENV)/.test: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q --no-compile -e ".[test,gpu]" torch==2.13.0
	touch $@

$(VENV)/.%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q --no-compile -e ".[$*]"
	touch $@
