PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-benchmarks
DEMO_VENV ?= .venv-demo
OLDEST_VENV ?= .venv-oldest

.PHONY: demo test test-slow test-oldest lint docs benchmarks

demo: $(DEMO_VENV)/.ready
	$(DEMO_VENV)/bin/dask-dimred demo

TESTS = test test-slow test-oldest
# Idle BLAS and OpenMP threads would spin, and take the cores from the other test processes.
$(TESTS): export OPENBLAS_THREAD_TIMEOUT = 4
$(TESTS): export OMP_WAIT_POLICY = passive
# The tests start many processes, and each would compile the package's source again.
$(TESTS): export PYTHONDONTWRITEBYTECODE =
test: WHICH = -m "not slow"
test-slow: WHICH = -m slow
test test-slow: $(VENV)/.ready
test-oldest: $(OLDEST_VENV)/.ready
$(TESTS):
	$(<D)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(WHICH) $(ARGS)

lint: $(VENV)/.ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Any warning fails the build, and a broken link is one. Old pages would hide a removed one.
docs: $(VENV)/.ready
	rm -rf build/docs docs/reference/generated
	$(VENV)/bin/sphinx-build --fail-on-warning --quiet docs build/docs
	@echo "Open build/docs/index.html"

benchmarks: $(BENCH_VENV)/.ready
	$(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

# The peers get an environment of their own, because they hold some packages back.
$(VENV)/.ready: EXTRA = dev
$(DEMO_VENV)/.ready: EXTRA = dashboard,plot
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
