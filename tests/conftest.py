import logging
import os
from pathlib import Path

import numpy as np
import pytest

from oct_despeckle.cli import main
from oct_despeckle.simulation.volumes import simulate


@pytest.fixture(scope="session")
def eye():
    """A small dense volume with known truth."""
    return simulate((7, 160, 128), seed=1)


@pytest.fixture(scope="session")
def small():
    """Scans just large enough for their axes to show."""
    return simulate((6, 80, 48), seed=2).noisy


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("OCT_DESPECKLE_DATA", "unset"))
    if not (folder / "topcon").is_dir():
        pytest.skip("real scans are not redistributable; set OCT_DESPECKLE_DATA to a folder that has them")
    return folder


@pytest.fixture(autouse=True)
def own_log_handlers(monkeypatch):
    """MONAI's workflows attach the root logger to a test's captured stream, which is closed afterwards."""
    monkeypatch.setattr(logging.root, "handlers", logging.root.handlers.copy())


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and insists that it succeeds."""

    def run(*arguments):
        assert main([str(argument) for argument in arguments]) == 0, capsys.readouterr().err

    return run


@pytest.fixture
def refusal(capsys):
    """Runs the command, insists that it fails, and returns its one line of error."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        lines = capsys.readouterr().err.splitlines()
        assert status != 0
        assert len(lines) == 1, lines
        return lines[0]

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(0)
