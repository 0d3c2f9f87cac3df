PYTHON ?= python3
BIN := .venv/bin
MNIST := examples/data/train

.PHONY: demo test differential lint wheel bench gpu

demo: .venv/core
	mkdir -p out
	$(BIN)/isotrope pca $(MNIST)-images-idx3-ubyte.gz --labels $(MNIST)-labels-idx1-ubyte.gz --rows 5000: \
		--no-center --keep-info 0.8 --plot out/mnist.png --report out/mnist.html

test: .venv/dev
	$(BIN)/pytest -q

differential: .venv/dev
	$(BIN)/python -m tests.differential 20000

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/dev
	rm -rf dist
	$(BIN)/python -m build --wheel

# ROWS="2 13" runs only those rows, and not the table of accuracy. DATA names a folder that holds fashion-mnist/.
bench: .venv/bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ROWS) --write $(if $(DATA),--data $(DATA))
	$(if $(ROWS),,$(BIN)/python -m benchmarks.accuracy)

# Needs a CUDA card, and a Python that has torch, pytest, hypothesis, pandas and our dependencies. CuPy is optional.
gpu: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch finds no CUDA card.')"
	$(PYTHON) -m pytest -q tests/devices tests/torch_layers/test_devices.py tests/compute/test_torch_precision.py
	$(PYTHON) -m benchmarks.workloads.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$(@F)]"
	touch $@
