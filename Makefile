PYTHON ?= $(shell for p in python3.13 python3.12 python3; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
READY := .venv/ready

.PHONY: help setup demo test lint test-oldest calibrate bench

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

setup: $(READY) ## Create .venv, install the library and compile its kernels
	@echo "Compiling the kernels, unless that is done."
	$(BIN)/python -c "import loglin_pymc as ll; t = ll.Table([[3, 2], [1, 4]]); \
		[ll.average(t, method=method, progressbar=False) for method in ('bridge', 'jump')]; \
		ll.sample(ll.poisson_model(t, 'A*B'), progressbar=False)"

$(READY): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.12 or later is needed: make PYTHON=/path/to/python"; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e . --group dev
	touch $@

demo: $(READY) ## Average over the models of the Berkeley admissions table
	$(BIN)/python models/admissions.py

test: setup ## Run the tests, the examples and the notebooks
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(READY) ## Check style, types and the order of the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-oldest: $(READY) ## Run the tests on the oldest dependencies that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --python 3.12 .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --compile-bytecode --resolution lowest-direct -e . --group dev
	PATH="$(CURDIR)/.venv-oldest/bin:$$PATH" pytest -q -n 2 --dist loadfile

calibrate: $(READY) ## Calibrate every sampler by simulation
	$(BIN)/python -m calibration

bench: $(READY) ## Time each call beside its peers. TABLES="a.csv b.csv" adds tables
	$(BIN)/python -m benchmarks $(TABLES)
