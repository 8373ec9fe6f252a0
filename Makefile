# Each target first installs what it lacks, and says so. docs/testing.md has the details.

PYTHON ?= python3
KERNELS ?= 6.18,7.3
JOBS ?= 2
STRESS_SECONDS ?= 600
TORCH ?= torch==2.13.0

BIN := .venv/bin
GUESTS = $(BIN)/pytest --vm-jobs $(JOBS) --vm-kernel $(KERNELS)
BOOTING := tests/harness tests/packaging tests/kernel/bench/test_experiment.py
PACKAGES := $(wildcard .ci/packages/*.txt $(MAKECMDGOALS:%=.ci/packages/extra/%.txt))

# A guest cannot keep bytecode, so the host must.
unexport PYTHONDONTWRITEBYTECODE
MAKEFLAGS += --no-print-directory

.PHONY: help demo test lint test-unit test-install test-guest test-slow test-slurm test-matrix \
	test-frameworks stress bench wheel setup packages clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 17

demo: PACKAGES := $(wildcard .ci/packages/base.txt .ci/packages/extra/demo.txt)
demo: setup ## Boost a PyTorch job beside CPU hogs, in a guest
	$(BIN)/python examples/demo.py $(ARGS)

test: setup ## Everything that CI runs: the next four
	@$(MAKE) -j$(JOBS) --output-sync --assume-old=setup test-install lint test-unit
	@$(MAKE) --assume-old=setup test-guest

lint: setup ## ruff and mypy
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test-unit: setup ## Tests that need no guest
	$(BIN)/pytest -q -m 'not vm and not slow' $(BOOTING:%=--ignore=%) $(ARGS)

test-install: setup ## The harness, and installing from a wheel and from git
	$(BIN)/pytest -q -m 'not vm and not slow' $(BOOTING) $(ARGS)

test-guest: setup ## Tests in guests, on each of KERNELS
	$(GUESTS) -m 'vm and not slow' $(ARGS)

test-slow: setup ## The tests that take too long for CI
	$(GUESTS) -m slow --ignore=tests/slurm $(ARGS)

test-slurm: setup ## Debian's Slurm, in a guest
	tests/slurm/fetch
	$(GUESTS) tests/slurm $(ARGS)

test-frameworks: packages ## The Lightning and Hugging Face hooks
	@echo "==> Installing $(TORCH) and tests/frameworks/requirements.txt into .venv-frameworks"
	test -x .venv-frameworks/bin/pip || $(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet '$(TORCH)' -r tests/frameworks/requirements.txt
	.venv-frameworks/bin/python -m pytest -q -c /dev/null --noconftest -p no:cacheprovider \
		tests/frameworks/test_hooks.py

test-matrix: KERNELS = 6.18,7.3,6.16,6.12
test-matrix: setup ## The guest tests on every supported kernel; builds 6.12 once
	$(BIN)/scxctl vm kernels | grep -q '^6\.12\..* yes' || $(BIN)/scxctl vm build 6.12
	$(GUESTS) -m 'vm and not slow' $(ARGS)

stress: setup ## Try to break the scheduler for STRESS_SECONDS on each of KERNELS
	STRESS_SECONDS=$(STRESS_SECONDS) $(GUESTS) tests/stress $(ARGS)

bench: setup ## Compare schedulers in a guest
	$(BIN)/scxctl bench --vm $(ARGS)

wheel: setup ## Build the wheel into dist/
	$(BIN)/python -m build --wheel

setup: .venv/installed ## Install what the tests need, and compile the BPF objects
	$(BIN)/python -m pyctl.compiler
	$(BIN)/python -m pyctl.bench.programs
	@$(BIN)/python -m compileall -q pyctl scx_policies vm

packages:
	@.ci/install-packages $(PACKAGES)

.venv/installed: pyproject.toml | packages
	@echo "==> Installing this project, its test tools and $(TORCH) into .venv"
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to 3.11 or later.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]' '$(TORCH)'
	@touch $@

clean: ## Remove .venv and what was built; cached kernels stay
	rm -rf .venv .venv-frameworks build dist pyctl/objects
