PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-package test-deploy deploy-context

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -r requirements.txt -e ".[dev]"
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
	$(BIN)/pytest

# The archive and the wheel, in an environment that holds only what the bundle's metadata lists.
.venv-zoo/installed: configs/metadata.json scripts/zoo_requirements.py
	$(PYTHON) -m venv --clear .venv-zoo
	.venv-zoo/bin/pip install --quiet $$($(PYTHON) scripts/zoo_requirements.py configs/metadata.json)
	touch $@

test-package: .venv/installed-dev .venv-zoo/installed
	$(BIN)/pytest tests/shipping/test_archive_and_wheel.py

.venv-deploy/installed: requirements.txt pyproject.toml scripts/deploy/requirements.txt
	$(PYTHON) -m venv .venv-deploy
	.venv-deploy/bin/pip install --quiet -r requirements.txt -r scripts/deploy/requirements.txt -e .
	touch $@

test-deploy: .venv/installed-dev .venv-deploy/installed
	$(BIN)/pytest tests/shipping/test_deploy.py

# A folder for `holoscan package`: the application, this package with its bundle, and their requirements.
deploy-context: .venv/installed
	rm -rf dist/deploy
	$(BIN)/pip install --quiet --no-deps --target dist/deploy .
	cp scripts/deploy/app.py dist/deploy/__main__.py
	cat requirements.txt scripts/deploy/requirements.txt > dist/deploy/requirements.txt
