BIN := .venv/bin
# Wheels only, so that nothing is built from source.
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all:
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile --no-loadscope-reorder
# The tests start many Pythons, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all lint docs

demo: .venv/.installed
	$(BIN)/covey train iac mpe/simple_spread_v3

test: .venv/.installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow $(ARGS)

test-all: .venv/.installed-dev
	$(PYTEST) $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

docs: .venv/.installed-dev
	@rm -rf build/pages && mkdir -p build/pages
	@tar -c --exclude __pycache__ *.md LICENSE docs examples benchmarks src | tar -x -C build/pages
	$(BIN)/mkdocs build

# A .venv of too old a Python is made afresh. `make PYTHON=...` chooses the Python of a new one.
.venv/.created: .python-version
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || { \
	  python=$$(scripts/find-python $(PYTHON)) && echo "Creating .venv with $$python" && \
	  "$$python" -m venv --clear .venv; }
	@touch $@

.venv/.installed: pyproject.toml .venv/.created
	@echo "Installing Covey into .venv"
	@$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml .venv/.created
	@echo "Installing Covey and its test tools into .venv"
	@$(INSTALL) --no-compile --editable '.[dev]'
	@touch $@ .venv/.installed
