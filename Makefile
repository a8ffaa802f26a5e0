PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-benchmarks
OLDEST_VENV ?= .venv-oldest

.PHONY: demo test test-oldest lint benchmarks

demo: $(VENV)/.ready
	$(VENV)/bin/dask-dimred demo

# Idle BLAS and OpenMP threads would spin, and take the cores from the other test processes.
test test-oldest: export OPENBLAS_THREAD_TIMEOUT = 4
test test-oldest: export OMP_WAIT_POLICY = passive
# The tests start many processes, and each would compile the package's source again.
test test-oldest: export PYTHONDONTWRITEBYTECODE =
test: $(VENV)/.ready
test-oldest: $(OLDEST_VENV)/.ready
test test-oldest:
	$(<D)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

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

# Each bound is pinned on its own, so that two which exclude each other fail and are not raised.
$(OLDEST_VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/python -m uv pip compile pyproject.toml --extra all --no-deps \
		--resolution lowest-direct --no-annotate --no-header > $(@D)/oldest.txt
	$(@D)/bin/python -m uv pip install --quiet --constraints $(@D)/oldest.txt --editable ".[dev]"
	touch $@
