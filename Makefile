PYTHON ?= python3
VENV := .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test lint gpu install

# Runs the flow on the built-in demo, then draws the model's detections on images it never saw.
run: install
	boxwright run
	python -c "from pathlib import Path; from boxwright_pipelines.datasets.demo import write_demo; \
		write_demo(Path('predictions/unseen'), images=12, seed=1)"
	boxwright predict artifacts/export/model.onnx predictions/unseen/JPEGImages \
		--out predictions/results.jsonl --draw predictions/drawn
	@echo "Model: artifacts/export/model.onnx  Drawn: predictions/drawn  Report: reports/index.html"

test: install
	python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	ruff check .
	ruff format --check .
	mypy
	lint-imports

# Every test and benchmark that needs a GPU.
gpu: install
	sh benchmarks/gpu.sh

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@
