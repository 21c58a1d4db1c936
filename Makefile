PYTHON ?= python3
UV = .tools/bin/uv
BIN = .venv/bin
PYTEST = $(BIN)/pytest --numprocesses 2 --dist loadfile
DOCTESTS = --doctest-modules --pyargs offnominal.models offnominal.agents

.PHONY: demo test test-unit benchmark gpu install

demo: install
	$(BIN)/offnominal demo $(DEMO_FLAGS)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(PYTEST) $(DOCTESTS) tests

test-unit: install
	$(PYTEST) $(DOCTESTS) tests/unit

benchmark: install .tools/baselines .tools/bytewax
	$(BIN)/python -m benchmarks.speed $(PARTS)

gpu: install
	$(BIN)/python -m benchmarks.devices
	$(BIN)/pytest tests/integration/test_cuda.py

# The baselines need other versions of some libraries, and Bytewax has no build for a Python after 3.12.
.tools/baselines: pyproject.toml | install
	$(UV) venv --quiet --clear --python .venv $@
	$(UV) pip install --quiet --compile-bytecode --python $@ -r pyproject.toml pandas pyod pypots quixstreams tqdm

.tools/bytewax: pyproject.toml | install
	$(UV) venv --quiet --clear --no-project --python 3.12 $@
	$(UV) pip install --quiet --compile-bytecode --python $@ -r pyproject.toml 'bytewax[kafka]'

# uv links packages from one cache, so torch is downloaded once for every clone on a machine.
# It is compiled here because it takes twice as long to import where Python may not write bytecode.
install: $(UV)
	test -d .venv || $(UV) venv --quiet .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt --editable '.[test]'

$(UV):
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --target .tools uv
