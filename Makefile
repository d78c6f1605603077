PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile -ra

.PHONY: demo test test-slow lint wheels

demo: .venv/.installed
	$(BIN)/focusjax demo

test: .venv/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# What `python -m benchmarks.accelerator` needs on a GPU machine that has JAX and no network.
WHEELS_PYTHON ?= 3.12
WHEELS_MACHINE ?= x86_64
DOWNLOAD := $(PYTHON) -m pip download --quiet --dest wheels --only-binary :all: \
	--python-version $(WHEELS_PYTHON) \
	--platform manylinux_2_28_$(WHEELS_MACHINE) --platform manylinux2014_$(WHEELS_MACHINE)

wheels:
	rm -f wheels/*.whl
	$(DOWNLOAD) pydantic platformdirs nltk rapidfuzz rouge python-calamine openpyxl python-dateutil
	$(DOWNLOAD) ruamel.yaml simplemma rjieba
	$(DOWNLOAD) --no-deps safetensors 'tokenizers<1' tensorboardX protobuf packaging absl-py
	$(PYTHON) -m pip wheel --quiet --wheel-dir wheels --no-deps rouge-score

.venv/.installed: pyproject.toml requirements.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
