import os
from pathlib import Path

import pytest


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
