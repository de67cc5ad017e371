PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-fid lint benchmark

demo: .venv/installed
	$(BIN)/counterbold demo --out demo

docs: .venv/installed
	$(BIN)/mkdocs build

test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-fid:
	$(PYTHON) -m venv .venv-fid
	.venv-fid/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable ".[dev,fid]"
	.venv-fid/bin/pytest tests/test_compare.py -k inception

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.speed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
