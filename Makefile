# The version in .python-version has every library, so it is preferred to a later one.
PREFERRED_VERSION := $(shell cat .python-version)
VERSION_CHECK := -c 'import sys; sys.exit(sys.version_info < (3, 14))'
PYTHON ?= $(shell for name in python$(PREFERRED_VERSION) python3 python3.15 python; do \
	$$name $(VERSION_CHECK) 2>/dev/null && echo $$name && break; done)
# Under a minute on two cores.
PEOPLE ?= 10000
BIN := .venv/bin
# A worker for each core, with one thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal
INSTALLED := .venv/.installed
# mypy and import-linter need the three source directories laid out as they install.
LAYOUT := build/layout

.PHONY: run test test-slow lint speed accuracy install lock

run: $(INSTALLED)
	$(BIN)/riskbench run experiment=fig5 cohort.n=$(PEOPLE) $(ARGS)

test: $(INSTALLED)
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(INSTALLED)
	$(PYTEST) -m slow $(ARGS)

speed: $(INSTALLED)
	$(BIN)/python -m tests.speed $(ARGS)

accuracy: $(INSTALLED)
	$(BIN)/python -m tests.accuracy $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(LAYOUT) && $(BIN)/python -m tests.layout $(LAYOUT)
	$(BIN)/mypy $(LAYOUT)/riskbench
	PYTHONPATH=$(LAYOUT) $(BIN)/lint-imports --no-cache

install: $(INSTALLED)

# Rewrites constraints.txt with the newest releases that resolve, for every platform and extra.
lock: $(INSTALLED)
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --upgrade --no-annotate --quiet \
		--python-version $(PREFERRED_VERSION) --custom-compile-command 'make lock' -o constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(or $(PYTHON),false) $(VERSION_CHECK) || { echo "riskbench needs Python 3.14 or later." \
		"Put python3.14 on the PATH, or run: make PYTHON=/path/to/python3.14" >&2; exit 1; }
	$(BIN)/python $(VERSION_CHECK) 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[nafld,slurm,dev]'
	touch $@
