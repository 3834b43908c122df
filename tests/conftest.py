import os
from pathlib import Path

import pytest

from regbench.families import POISSON, Family
from regbench.penalties import Penalty
from regbench.protocol import MODEL_PRESETS, Model, ModelPreset


def _get_directory(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to run this test")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def data_dir():
    return _get_directory("REGBENCH_DATA_DIR")


@pytest.fixture(scope="session")
def cases_dir():
    return _get_directory("REGBENCH_CASES_DIR")


@pytest.fixture
def unknown_model(monkeypatch):
    """A model whose family has a preset, and no implementation in any component."""
    family = Family("wald", "sqrt", "Wald regression", "y / η⁴ − 2 / η²", POISSON.target_range)
    monkeypatch.setitem(MODEL_PRESETS, "wald", ModelPreset(family, Penalty()))
    return Model("wald")
