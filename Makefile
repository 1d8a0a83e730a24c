PYTHON ?= python3
# On Linux, PyPI's torch is a CUDA build of several GB. Set this empty to use PyPI alone.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# Passed to `npuserve serve`: make serve ARGS="--quantization int8"
ARGS ?=

BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
SOURCES := $(shell find engine/csrc -type f)
CORE := CMakeLists.txt $(SOURCES)

.PHONY: serve test lint openapi

serve: .venv/installed
	$(BIN)/npuserve serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/installed-dev
	$(BIN)/python -c 'import sys, yaml; from npu_server.app import describe_app; \
	yaml.safe_dump(describe_app().openapi(), sys.stdout, sort_keys=False)' > openapi.yaml

.venv/torch: constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing PyTorch..."
	@$(if $(TORCH_INDEX),$(INSTALL) --retries 1 --no-deps --index-url $(TORCH_INDEX) torch ||) $(INSTALL) torch
	@touch $@

.venv/installed: .venv/torch pyproject.toml $(CORE)
	@echo "Installing npuserve and building its core..."
	@$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/torch pyproject.toml $(CORE)
	@echo "Installing npuserve with its test tools, and building its core..."
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
