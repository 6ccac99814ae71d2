PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test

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
