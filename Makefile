PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# One worker more than two cores, since many tests spend their time waiting for a deadline.
PYTEST := $(BIN)/pytest -q -n 3 --dist worksteal --durations 10

# Every process of the tests would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint rivals constraints

demo: $(READY)
	$(BIN)/mpcfed demo

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow -rs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

rivals: $(READY)
	$(BIN)/python benchmarks/rivals.py
	$(BIN)/python benchmarks/programs.py --only rivals
	$(BIN)/python benchmarks/targets.py

# Pins what is installed, but for what belongs to one build of torch, and for tests/oracles.txt.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed -E 's/[+]cpu$$//; /^(nvidia|cuda|triton|absl|dp.acc|lifelines)/d' > constraints.txt

$(READY): pyproject.toml constraints.txt tests/oracles.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps --requirement tests/oracles.txt
	touch $@
