PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The tests, and the commands that they start, train the same networks many times.
SHARED_COMPILATIONS := JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.venv/jax JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.1

.PHONY: demo test types behaviour bench

demo: .venv/installed
	$(BIN)/bochner demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --jobs 2 --output-sync --no-print-directory types behaviour

types:
	$(BIN)/mypy

behaviour:
	OMP_NUM_THREADS=1 $(SHARED_COMPILATIONS) $(BIN)/pytest -q -n 2 --dist worksteal

bench: .venv/installed-bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/inversion.py
	$(BIN)/python benchmarks/infer.py
	$(BIN)/python benchmarks/membrane.py
	$(BIN)/python benchmarks/sharp.py
	$(BIN)/python benchmarks/reliability.py
	$(BIN)/python benchmarks/campaigns.py
	$(BIN)/python benchmarks/categories.py
	$(BIN)/python benchmarks/suspects.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/fields.py
	$(BIN)/python benchmarks/ablation.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
