PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-benchmarks

.PHONY: demo test lint benchmarks

demo: $(VENV)/.ready
	$(VENV)/bin/dask-dimred demo

# Idle BLAS and OpenMP threads would spin, and take the cores from the other test processes.
test: export OPENBLAS_THREAD_TIMEOUT = 4
test: export OMP_WAIT_POLICY = passive
# The tests start many processes, and each would compile the package's source again.
test: export PYTHONDONTWRITEBYTECODE =
test: $(VENV)/.ready
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(VENV)/.ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmarks: $(BENCH_VENV)/.ready
	$(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

# The peers get an environment of their own, because they hold some packages back.
$(VENV)/.ready: EXTRA = dev
$(BENCH_VENV)/.ready: EXTRA = benchmarks
%/.ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable ".[$(EXTRA)]"
	touch $@
