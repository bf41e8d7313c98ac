PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test benchmark stress clean

demo: .venv/demo-installed
	$(BIN)/python examples/demo.py

test: $(BIN)/tox
	$(BIN)/tox run

benchmark: $(BIN)/tox
	$(BIN)/tox exec -- python -m pip install --quiet matplotlib ninja
	$(BIN)/tox exec -- python -m benchmarks $(ONLY)

stress: .venv/demo-installed
	$(BIN)/python -m stress --processes 32 --operations 1000000 --kills 1000 --seconds 3600
	$(BIN)/python -m stress.kernels

clean:
	rm -rf .venv .tox build dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/tox: | $(BIN)/python
	$(BIN)/python -m pip install --quiet tox

.venv/demo-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[cute]'
	touch $@
