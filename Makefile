PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
UV := $(BIN)/uv --tls-ca-store system
PYTEST := $(BIN)/pytest -q $(ARGS)
PARALLEL := -n 2 --dist loadfile

.PHONY: demo test test-system test-hive test-jvm lint bench constraints

demo: $(VENV)/.demo
	$(BIN)/cdc-assets demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(PARALLEL) -m 'not jvm and not system'

test-system: $(VENV)/.dev
	$(PYTEST) $(PARALLEL) -m 'system and not jvm'

test-hive: $(VENV)/.dev
	$(PYTEST) -m jvm tests/catalog/test_main_path.py

test-jvm: $(VENV)/.jvm
	$(PYTEST) -m jvm

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

constraints: $(BIN)/uv
	$(UV) pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check 'uv==0.14.*'

# One stamp for each installed extra. uv is much quicker, but only pip reads a site's pip.conf.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing the package, with its $* extra, into $(VENV)"
	@$(UV) pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[$*]' \
		|| $(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	@touch $@
