CASES ?=
PROFILE ?= default
OUT ?= reports
SCHEDULER ?=
VENV ?= .venv
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

BIN := $(VENV)/bin
ENV := $(VENV)/.installed
export NIRVANA_DATA := $(abspath $(or $(NIRVANA_DATA),data))
export NIRVANA_CACHE ?= $(CURDIR)/.cache
MAKEFLAGS += --no-print-directory

.PHONY: help reproduce test test-site test-install lint lab data bench site env lock clean

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile
	@echo 'Options: CASES="robot swat" PROFILE=smoke|default|paper OUT=reports SCHEDULER=tcp://host:8786'

reproduce: $(ENV) ## Regenerate every figure and table, with a verdict on each claim
	@$(BIN)/nirvana reproduce $(if $(CASES),--cases $(CASES)) --profile $(PROFILE) --out "$(OUT)" \
		$(if $(SCHEDULER),--scheduler $(SCHEDULER)) --make $(MAKE_COMMAND)

# One target per notebook and case. `reproduce` rewrites a job file when its notebook, code, data or profile changes.
%.done: %.job
	@$(BIN)/python -m nirvana.publish.execute $<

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

lab: $(ENV) ## Open the notebooks in JupyterLab
	JUPYTER_PREFER_ENV_PATH=1 TF_NUM_INTRAOP_THREADS=1 TF_ENABLE_ONEDNN_OPTS=0 $(BIN)/jupyter lab notebooks

data: $(ENV) ## Download the data that may be downloaded
	@$(BIN)/nirvana data

bench: $(ENV) ## Measure speed, memory and the validator, into OUT/benchmarks
	$(BIN)/python -m benchmarks --out "$(OUT)/benchmarks" $(ONLY)

site: $(ENV) ## Turn the reports into a static site in site/, without raw data
	@$(BIN)/nirvana site --reports "$(OUT)" --out site

env: $(ENV) ## Build the locked environment (the other commands do so when needed)

$(BIN)/python:
ifeq ($(CONDA),)
	python3 -m venv $(VENV)
else
	$(CONDA) env create --quiet --yes --prefix "$(abspath $(VENV))" --file environment.yml
endif

$(ENV): requirements.lock pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock --editable .
	@$(BIN)/python -c 'import open3d' || { echo 'Open3D lacks system libraries. On Debian or Ubuntu:' \
		'apt-get install libusb-1.0-0 libgl1 libegl1 libx11-6 libgomp1'; exit 1; }
	@touch $@

lock: ## Lock the versions of pyproject.toml's packages anew (needs uv)
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --fork-strategy fewest \
		--no-annotate --no-header --output-file requirements.lock

clean: ## Remove caches and ignored outputs; keep the environment, the data and committed results
	rm -rf .cache site dist .mypy_cache .ruff_cache .pytest_cache .hypothesis reports/.work reports/*/private
	rm -f reports/index.html reports/*/*.html
