CASES ?=
LABEL ?=
PROFILE ?= default
# A smoke run is no result, so it leaves the committed ones alone.
OUT ?= $(if $(filter smoke,$(PROFILE)),reports-smoke,reports)
NOTEBOOKS ?= notebooks
SCHEDULER ?=
VENV ?= .venv
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

PYTHON_VERSION = $(shell cat .python-version)
BIN := $(VENV)/bin
ENV := $(VENV)/.installed
MAKEFLAGS += --no-print-directory

# Notebooks run in their own folder, so they need absolute paths. Make's abspath would cut a path at its spaces.
absolute = $(if $(filter /% ~%,$(firstword $(1))),$(1),$(CURDIR)/$(1))
override NIRVANA_DATA := $(call absolute,$(or $(value NIRVANA_DATA),data))
override NIRVANA_CACHE := $(call absolute,$(or $(value NIRVANA_CACHE),.cache))
export NIRVANA_DATA NIRVANA_CACHE
# These recipes read the options as variables of the shell, which keeps their spaces and quotes. Any other recipe,
# such as a test that runs Make itself, must not inherit them.
reproduce accept lab bench site: export LABEL := $(LABEL)
reproduce accept lab bench site: export OUT := $(OUT)
reproduce accept lab bench site: export NOTEBOOKS := $(NOTEBOOKS)

.PHONY: help reproduce accept test test-site test-install lint lab data bench site env lock clean

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile
	@echo 'Options: CASES="panel robot" (or CASES=plant.csv LABEL=state) PROFILE=smoke|default|paper OUT=reports'
	@echo '         NOTEBOOKS=notebooks SCHEDULER=tcp://host:8786'

# Each notebook that is out of date goes through papermill once for each case, two at a time:
#
#   notebooks/NAME.ipynb  --plan-->  CASE.NAME/parameters.yaml  --papermill-->  executed.ipynb  --publish-->  reports/
#
# `nirvana plan` keeps those files in OUT/.nirvana/work, and writes a job's anew if a checksum of its inputs has changed.
# It then runs Make in that folder on the two rules below, and keeps other runs out meanwhile.
reproduce: $(ENV) ## Run the notebooks through papermill into reports/, and print each claim's answer
	@$(BIN)/nirvana plan --notebooks "$$NOTEBOOKS" --out "$$OUT" --profile $(PROFILE) \
		$(if $(CASES),--cases $(CASES)) $(if $(LABEL),--label="$$LABEL") $(if $(SCHEDULER),--scheduler $(SCHEDULER)) \
		--then $(MAKE) --jobs=2 --file="$(CURDIR)/Makefile" answers.json

%/executed.ipynb: export NIRVANA_OUT = $(CURDIR)/$(@D)/out
%/executed.ipynb: export NIRVANA_PROGRESS = $(CURDIR)/$(@D)/progress.txt
%/executed.ipynb: %/parameters.yaml
	papermill $*/notebook.ipynb $*/running.ipynb -f $< --cwd "$$NIRVANA_NOTEBOOKS" \
		-k python3 -l python --no-request-save-on-cell-execute > $*/log.txt 2>&1
	@mv $*/running.ipynb $@

# The panel gives the general answers, so the other notebooks leave the cores to it until it is done.
$(LATER:%=%/executed.ipynb): | $(FIRST:%=%/executed.ipynb)

answers.json: $(FIRST:%=%/executed.ipynb) $(LATER:%=%/executed.ipynb)
	nirvana publish

accept: $(ENV) ## Mark the results in reports/ as the committed ones, before you commit them
	@$(BIN)/nirvana accept --reports "$$OUT"

test: $(ENV) ## Run the tests, which execute every notebook at the smoke profile
	$(BIN)/pytest -n 2 --dist loadfile

test-site: $(ENV) ## Test the site and JupyterLab in Chromium, which must be on PATH
	$(BIN)/pytest -m browser

test-install: $(ENV) ## Test installing from a wheel and from git, and the environment without conda
	$(BIN)/pytest -m install

lint: $(ENV) ## Check style, types and the order of imports between folders
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

lab: $(ENV) ## Open the start notebook in JupyterLab
	JUPYTER_PREFER_ENV_PATH=1 TF_NUM_INTRAOP_THREADS=1 TF_ENABLE_ONEDNN_OPTS=0 $(BIN)/jupyter lab \
		"$$NOTEBOOKS/.." --LabApp.default_url="/lab/tree/$$(basename "$$NOTEBOOKS")/start.ipynb"

data: $(ENV) ## Download the data that may be downloaded
	@$(BIN)/nirvana data

bench: $(ENV) ## Measure speed, memory and the validator, into OUT/benchmarks
	$(BIN)/python -m benchmarks --out "$$OUT/benchmarks" $(ONLY)

site: $(ENV) ## Turn the reports and the manual into a static site in site/, without running anything
	@$(BIN)/nirvana site --reports "$$OUT" --out site

env: $(ENV) ## Build the locked environment (the other commands do so when needed)

$(BIN)/python:
ifeq ($(CONDA),)
	python$(PYTHON_VERSION) -m venv $(VENV)
else
	$(CONDA) env create --quiet --yes --prefix "$(abspath $(VENV))" --file environment.yml
endif

$(ENV): requirements.lock pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock --editable .
	@$(BIN)/python -c 'import open3d' || { echo 'Open3D lacks system libraries. On Debian or Ubuntu:' \
		'apt-get install libusb-1.0-0 libgl1 libegl1 libx11-6 libgomp1'; exit 1; }
	@touch $@

# rfc3987-syntax is optional, and would add most of a second to each call of papermill.
lock: ## Lock the versions of pyproject.toml's packages anew (needs uv)
	uv pip compile pyproject.toml --extra dev --universal --python-version $(PYTHON_VERSION) --fork-strategy fewest --upgrade \
		--no-emit-package rfc3987-syntax --no-annotate --no-header --output-file requirements.lock

clean: ## Remove the caches, so that the next run computes everything; keep all results
	rm -rf .cache .mypy_cache .ruff_cache .pytest_cache .hypothesis reports/.nirvana/work reports-smoke/.nirvana/work
