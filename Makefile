PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# One worker more than there are cores, since each often waits for a child process.
PYTEST := $(BIN)/python -m pytest -n $$(($$(nproc) + 1)) --maxprocesses 4

.PHONY: install demo test test-slow lint wheel-check bench docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt package.json
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) -c constraints.txt -e '.[dev,cluster,delta,object-storage,postgis]'
	@# The oldest DuckDB that must read the published copy, for the test of that promise.
	$(PIP) --upgrade --no-deps --target .venv/duckdb-1.5 'duckdb==1.5.6'
	@# A pyosmium whose libosmium (2.23.0) lets an element outlive a delete unless both have timestamps.
	$(PIP) --upgrade --no-deps --target .venv/pyosmium-4.3 'osmium==4.3.0'
	@# The release of each store format, built from git, for the tests of upgrades.
	for release in 1:126adda 2:79b12da; do \
		commit=$$(git rev-parse --quiet --verify "$${release#*:}^{commit}") || continue; \
		$(PIP) --upgrade --no-deps --target ".venv/release-$${release%:*}" "git+file://$$PWD@$$commit" || exit; \
	done
	@# Without npm, the map takes MapLibre from a CDN.
	if command -v npm >/dev/null; then npm install --silent --no-package-lock --no-audit --no-fund || true; fi
	touch $@

demo: install
	$(BIN)/osm-pipeline demo $(ARGS)

test: install
	$(PYTEST) --dist loadfile -m 'not slow'

test-slow: install
	$(PYTEST) --dist loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: install
	$(BIN)/python .ci/try_package.py $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

docs: install
	$(BIN)/python -m docs.generate
