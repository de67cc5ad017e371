PYTHON ?= python3
BIN := .venv/bin
NEWEST_PYTHON ?= 3.13
EXTRAS := attribution,devices,graph,skops,vgg16
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo docs test test-lowest test-newest test-fid lint benchmark

demo: .venv/installed
	$(BIN)/counterbold demo --out demo

docs: .venv/installed
	$(BIN)/mkdocs build

test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# The second install adds the tools for testing. It keeps every version but rich's, which the third lowers again.
test-lowest: .venv/installed
	$(BIN)/uv venv --clear --python 3.11 .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct --editable ".[$(EXTRAS)]"
	$(BIN)/uv pip install --python .venv-lowest --editable ".[dev]"
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct --upgrade-package rich --editable .
	OMP_NUM_THREADS=1 .venv-lowest/bin/python $(PYTEST)

test-newest: .venv/installed
	$(BIN)/uv venv --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --python .venv-newest .
	cd .venv-newest && bin/counterbold demo --out demo
	$(BIN)/uv pip install --python .venv-newest --editable ".[dev]"
	OMP_NUM_THREADS=1 .venv-newest/bin/python $(PYTEST)

test-fid:
	$(PYTHON) -m venv .venv-fid
	.venv-fid/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable ".[dev,fid]"
	.venv-fid/bin/pytest tests/study/test_compare.py -k inception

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
