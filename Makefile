PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-install test-lowest test-processes lint

# In a plain install of its own, which is far smaller than the one for development.
demo: $(VENV)-demo/.installed
	$(VENV)-demo/bin/polytask demo

# glibc would hand each freed array back to the system, which costs a twentieth of the time.
test: $(VENV)/.installed
	MALLOC_TOP_PAD_=268435456 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -q -m "not installs and not processes"

# The tests of clusters, the demo and the manual, which start processes. They need Java and curl.
test-processes: $(VENV)/.installed
	$(BIN)/pytest -q -m processes

# The tests that need a package index.
test-install: $(VENV)/.installed
	$(BIN)/pytest -q -m installs tests/formats

# The tests again, with the oldest version of each dependency that pyproject.toml allows.
test-lowest: $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(VENV)-lowest
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*project['dependencies'], *project['optional-dependencies']['torch'], sep='\n')" | sed 's/>=/==/' > $(VENV)-lowest/lowest.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)-lowest --constraint $(VENV)-lowest/lowest.txt --editable ".[dev]"
	$(VENV)-lowest/bin/pytest -n auto --maxprocesses 4 --dist loadfile -q

# The manual, in site/. A broken link fails it.
docs: $(VENV)/.installed
	$(BIN)/mkdocs build

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(VENV)-demo/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)-demo
	$(VENV)-demo/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@
