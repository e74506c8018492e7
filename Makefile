# make train [ARGS="model=face_svm"], make test [ARGS="-k name"], make lint, make docs, make install
VENV ?= .venv
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION) python3 python
BIN := $(VENV)/bin

# Stamp files are named by a checksum of the requirements, so a newer timestamp alone reinstalls nothing.
CHECKSUM := $(firstword $(shell cat pyproject.toml constraints.txt | cksum))
RUNTIME := $(VENV)/.installed-$(CHECKSUM)-runtime
DEV := $(VENV)/.installed-$(CHECKSUM)-dev
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
CHECK_VERSION := import sys; sys.exit(not sys.version.startswith("$(VERSION)."))

.PHONY: train test lint docs install

train: $(RUNTIME)
	$(BIN)/python train.py $(ARGS)

test: $(DEV)
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(RUNTIME)
	$(BIN)/python scripts/generate_reference.py

install: $(DEV)

$(RUNTIME): | $(BIN)/pip
	rm -f $(VENV)/.installed-*
	$(INSTALL) .
	touch $@

$(DEV): | $(BIN)/pip
	rm -f $(VENV)/.installed-*
	$(INSTALL) '.[dev]'
	touch $(RUNTIME) $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c '$(CHECK_VERSION)' 2>/dev/null; then exec "$$python" -m venv $(VENV); fi; \
	done; \
	echo "persid needs Python $(VERSION), the newest that ONNX Runtime is built for. Tried: $(PYTHON)." >&2; \
	echo "Install it, or name it: make PYTHON=/path/to/python$(VERSION)" >&2; exit 2
