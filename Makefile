PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
OUTPUT ?= runs/$@.json
BIN = $(VENV)/bin

JAX ?= $(if $(shell command -v nvidia-smi),jax[cuda13],jax)

.PHONY: demo test test-all lint docs bench accelerator-check accelerator-cost

demo: $(VENV)/.base
	$(BIN)/python main.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

test-all: $(VENV)/.test $(VENV)/.test-all
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.speed --output=$(OUTPUT)

accelerator-check: $(VENV)/.test $(VENV)/.bench
	$(BIN)/python -m pip install --quiet '$(JAX)'
	$(BIN)/python -m benchmarks.accelerator --output=runs/accelerator.json

# In an environment of its own: the CUDA plugin takes 3.4 GB, and warns where there is no GPU.
accelerator-cost: $(VENV)-cuda/.installed
	$(VENV)-cuda/bin/python -m benchmarks.accelerator_cost --output=$(OUTPUT)

$(VENV)-cuda/.installed: requirements.txt
	$(PYTHON) -m venv $(VENV)-cuda
	$(VENV)-cuda/bin/python -m pip install --quiet -r requirements.txt 'jax[cuda13]'
	touch $@

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

$(VENV)/.base: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.test $(VENV)/.test-all $(VENV)/.lint $(VENV)/.bench $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
