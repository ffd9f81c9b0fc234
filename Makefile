PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(wildcard native/*)
# Bytecode is written as the tests import it, which is quicker than compiling all that pip installs.
PYTEST := OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist worksteal
# A target that meets the same program many times keeps it here, and starts with none.
COMPILED = build/compiled/$@
OPTIMISED = $(PYTEST) --optimised --compiled=$(COMPILED)
# The values of the functions that have a kernel, and then how those behave under JAX's transforms.
VALUES := tests/core/test_native.py tests/test_divergences.py tests/test_scores.py
TRANSFORMS := tests/test_transforms.py -k "not test_transforms or divergences or scores"
EVERY_KERNEL_TEST := $(VALUES) tests/metrics/test_metrics.py tests/test_transforms.py -k "native or divergences or scores or metrics"

.PHONY: demo docs test test-slow test-experiments test-kernels lint

demo: .venv/.plain
	$(BIN)/jaxreject demo --out out/demo

test: .venv/.dev
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev
	rm -rf $(COMPILED)
	$(PYTEST) --compiled=$(COMPILED) -m slow

# A quick run of each experiment, and the long simulations.
test-experiments: .venv/.dev
	$(PYTEST) experiments/checks

# Compiled as a user's program would be. Each kernel repeats only the tests that can tell it apart:
# an instruction set changes values alone, and an accelerator's form changes no metric.
test-kernels: .venv/.dev
	rm -rf $(COMPILED)
	JAXREJECT_KERNEL=jax $(OPTIMISED) $(EVERY_KERNEL_TEST)
	JAXREJECT_KERNEL=native $(OPTIMISED) $(EVERY_KERNEL_TEST)
	JAXREJECT_KERNEL=accelerator $(OPTIMISED) $(VALUES) $(TRANSFORMS)
	for kernel in $$($(BIN)/python -c "from jaxreject._core import library; print(*library.load().sets[:-1])"); do \
		JAXREJECT_KERNEL=$$kernel $(OPTIMISED) $(VALUES) || exit 1; \
	done

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	PATH="$(BIN):$$PATH" $(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev]"
	touch $@ .venv/.plain

.venv/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[docs]"
	touch $@
