PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# One worker more than there are cores in CI, since many tests wait for a broker.
TESTS = $(or $(ARGS),--numprocesses 3 --dist loadfile --durations 15)

.PHONY: demo test lint kafka pins

demo: $(INSTALLED)
	$(BIN)/tsmend demo

test: $(INSTALLED)
	$(BIN)/pytest $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: $(INSTALLED)
	@exec $(BIN)/python -m tests.support.kafka $(ARGS)

# The GPU libraries are left out: torch pins its own, and they differ by platform.
pins:
	$(BIN)/python -m pip freeze --exclude-editable | grep -Ev '^(nvidia-|cuda-|triton=)' > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("tsmend needs Python 3.15 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a few minutes, most of them for PyTorch."
	$(if $(shell command -v uv),uv pip install --python $(BIN)/python,$(BIN)/pip install) --quiet -c constraints.txt -e '.[dev]'
	@touch $@
