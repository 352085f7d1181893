# Each target sets up what it needs in .venv, with python3 alone.
PYTHON ?= python3
BIN := .venv/bin
COMPILED := setup.py compile_core.py $(wildcard kerosene_async/_core/*.p*[yd] kerosene_async/*/*.[ch])

# The tests start hundreds of Pythons. Without cached bytecode, each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-interpreted test-platforms compiled lint bench matrix clean

demo: .venv/installed-examples
	$(BIN)/python -m examples.tower_defence

test: lint compiled
	$(BIN)/pytest -q -n auto -m "not slow"

# The tests that open a window skip without Xvfb and Mesa, which .ci/install-display installs.
test-slow: compiled test-interpreted
	$(BIN)/pytest -q -rfEs -m slow

test-interpreted: .venv/installed-dev
	KEROSENE_INTERPRETED=1 $(BIN)/pytest -q -n auto tests/jobs tests/threads tests/frames tests/lifecycle

# ARGS picks among windows, browser and arm64. Each names the system packages that it lacks.
test-platforms: .venv/installed-dev .venv/installed-browser
	$(BIN)/python .ci/platforms $(ARGS)

compiled: .venv/installed-dev
	$(BIN)/python -c "import kerosene_async as ka; assert ka.COMPILED, 'the tests need a C compiler'"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

matrix: .venv/installed-dev
	$(BIN)/python .ci/matrix.py $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info kerosene_async/*/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml $(COMPILED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --config-settings editable_mode=compat --editable ".[$*]"
	touch $@
