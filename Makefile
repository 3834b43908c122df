# `make test PYTHON_VERSION=3.15` uses another Python. uv fetches one that is not installed.
PYTHON_VERSION ?= $(shell cat .python-version)
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --only-binary :all: --compile-bytecode
BIN := .venv/bin
WORKER_PYTHON := $(CURDIR)/.venv-3.9/bin/python

.PHONY: run test test-quick bench lint

run: .venv/.all
	$(BIN)/regbench run $(ARGS)

test: .venv/.dev .venv-3.9/.numpy
	test ! -e .venv-3.9/.numpy || export REGBENCH_PYTHON39="$(WORKER_PYTHON)"; $(BIN)/pytest $(ARGS)

test-quick: .venv/.dev
	$(BIN)/pytest tests -m "not slow" $(ARGS)

bench: .venv/.dev
	$(BIN)/pytest --benchmark-only $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# For the tests of `sklearnex`, where it has a build.
.venv/.dev: EXTRA_PACKAGES := "scikit-learn-intelex; sys_platform == 'linux' and platform_machine == 'x86_64'"

# Each stamp file is named after the extra that it installs.
.venv/.all .venv/.dev: .venv/.%: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --python $(BIN)/python -c constraints.txt -e ".[$*]" $(EXTRA_PACKAGES)
	touch $@

# A .venv of another Python version is replaced.
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
ifneq ($(VENV_VERSION),$(PYTHON_VERSION))
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg: | $(UV)
	rm -rf .venv
	$(UV) venv --python $(PYTHON_VERSION) .venv

# For the test that worker-side code runs on Python 3.9. That test skips if this step fails.
.venv-3.9/.numpy: | $(UV)
	-PYENV_VERSION=3.9 $(UV) venv --no-project --clear --python 3.9 .venv-3.9 && \
		$(INSTALL) --python .venv-3.9 numpy && touch $@

# Run outside this directory, where pyenv would apply .python-version to python3.
.uv/bin/uv:
	cd / && python3 -m pip install --quiet --only-binary :all: --target "$(CURDIR)/.uv" uv || \
		{ python3 -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install --quiet uv; }
