# uv fetches a missing interpreter, and shares one copy of torch between the environments. Any Python can install it.
PYTHON ?= python3
UV ?= $(if $(shell command -v uv),uv,.venv-uv/bin/uv)
OWN_UV := $(filter .venv-uv/%,$(UV))
BIN := .venv/bin
INSTALL := $(UV) pip install --compile-bytecode --python
# Tests run side by side, where further threads would only fight for the cores.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest

.PHONY: install demo test test-package test-deploy deploy-context

install: .venv/installed

# From another folder, since pyenv would refuse to start Python beside a .python-version that it lacks.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

.venv/installed: .python-version requirements.txt pyproject.toml | $(OWN_UV)
	$(UV) venv --quiet --seed --allow-existing .venv
	$(INSTALL) .venv -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) .venv -r requirements.txt -e ".[dev]"
	touch $@

demo: .venv/installed
	$(BIN)/oct-despeckle simulate demo --diseases drusen foci --overwrite
	$(BIN)/oct-despeckle denoise demo/noisy.nii.gz demo/clean.nii.gz
	$(BIN)/oct-despeckle preview demo/noisy.nii.gz demo/before-after.png --t auto
	@echo "Open demo/before-after.png"

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) --numprocesses auto --maxprocesses 8 --dist worksteal

# What a user's pip picks from pyproject.toml's ranges on the newest Python, with nothing compiled. uv only supplies
# torch, to share its copy: for the rest it would ignore a library's upper limit on Python, which pip obeys.
.venv-package/installed: pyproject.toml | $(OWN_UV)
	PYENV_VERSION=3.15 $(UV) venv --quiet --seed --clear --python 3.15 .venv-package
	$(UV) pip compile --quiet --python .venv-package pyproject.toml > .venv-package/resolved.txt
	$(INSTALL) .venv-package --constraints .venv-package/resolved.txt torch
	.venv-package/bin/python -m pip install --quiet --only-binary :all: --only-deps .
	touch $@

test-package: .venv/installed-dev .venv-package/installed
	$(PYTEST) tests/shipping/test_archive_and_wheel.py

# The Deploy SDK refuses any Python after 3.13.
.venv-deploy/installed: requirements.txt pyproject.toml scripts/deploy/requirements.txt | $(OWN_UV)
	PYENV_VERSION=3.13 $(UV) venv --quiet --seed --clear --python 3.13 .venv-deploy
	$(INSTALL) .venv-deploy -r requirements.txt -r scripts/deploy/requirements.txt -e .
	touch $@

test-deploy: .venv/installed-dev .venv-deploy/installed
	$(PYTEST) tests/shipping/test_deploy.py

# A folder for `holoscan package`: the application, this package with its bundle, and their requirements.
deploy-context: .venv/installed
	rm -rf dist/deploy
	$(UV) pip install --quiet --python .venv --no-deps --target dist/deploy .
	cp scripts/deploy/app.py dist/deploy/__main__.py
	cat requirements.txt scripts/deploy/requirements.txt > dist/deploy/requirements.txt
