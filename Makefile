# Needs what the README names. Everything else is fetched, without root: Python packages into .venv and
# .venv-demo, the rest into ~/.cache/kremap (or $KREMAP_CACHE_DIR).
SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := .venv-demo
C_TYPES := $(shell find proxy pipeline -name '*.pxd')
COMPILED := $(C_TYPES) $(wildcard $(C_TYPES:.pxd=.py)) $(shell find proxy -name '*.pyx' -o -name '*.h')
PIP_PROGRESS := awk '/^Collecting/ {print "  pip: " $$2} /^(Building wheels|Installing coll)/ {print "  pip: " $$1 " ..."} {fflush()}'

.PHONY: demo test soak e2e-kind lint bench crd install python-version broker-jars

# The demo has a small environment of its own, and runs uncompiled, since compiling takes minutes.
demo: python-version
	@$(MAKE) --no-print-directory --silent --jobs 2 broker-jars $(DEMO)/installed
	@$(DEMO)/bin/kremap demo

# Tests start over a thousand Pythons, so byte code is made even where PYTHONDONTWRITEBYTECODE is set.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q proxy operator pipeline tests e2e
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

soak: $(INSTALLED)
	$(BIN)/pytest -m soak

# The scenarios of e2e/ on a new kind cluster, with the real image. Needs Linux, Docker and kind.
e2e-kind: $(INSTALLED)
	KREMAP_E2E_CLUSTER=kind $(BIN)/pytest e2e --timeout 1200

crd:
	cp crds/*.yaml helm/kremap/files/

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m bench

install: $(INSTALLED)

python-version:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "kremap needs Python 3.11 or later; name one with: make PYTHON=python3.11"; exit 1; }

broker-jars:
	@$(PYTHON) -P proxy/kremap/demo/jars.py

$(DEMO)/installed: pyproject.toml setup.py $(shell find proxy -name '*.py')
	@echo "Installing the proxy into $(DEMO) ..."
	@test -x $(DEMO)/bin/pip || $(PYTHON) -m venv $(DEMO)
	@set -o pipefail; KREMAP_UNCOMPILED=1 $(DEMO)/bin/pip install --no-compile . | $(PIP_PROGRESS)
	@touch $@

$(INSTALLED): pyproject.toml setup.py $(COMPILED) | python-version
	@echo "Installing kremap and its tools into .venv. Compiling takes a few minutes."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@set -o pipefail; KREMAP_UNCOMPILED=1 $(BIN)/pip install --editable ".[dev,operator,pipeline]" | $(PIP_PROGRESS)
	compiler=$$($(BIN)/python -m tests.support.packages) && \
		CC="$$compiler" $(BIN)/pip install --quiet --no-deps --editable .
	touch $@
