PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(wildcard native/*)
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal
KERNEL_TESTS := $(addprefix tests/test_,divergences.py scores.py metrics.py transforms.py) -k "divergences or scores or metrics"

.PHONY: demo test test-kernels lint

demo: .venv/.plain
	$(BIN)/jaxreject demo --out out/demo

test: .venv/.dev
	$(PYTEST)

# The accuracy and transform tests again, on each kernel that `make test` did not use.
test-kernels: .venv/.dev
	for kernel in jax $$($(BIN)/python -c "from jaxreject._core import library; print(*library.load().sets[:-1])"); do \
		JAXREJECT_KERNEL=$$kernel $(PYTEST) $(KERNEL_TESTS) || exit 1; \
	done

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/.plain
