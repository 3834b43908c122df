import pytest

from regbench.datasets.loading import load_file
from regbench.inputs.selection import Selection


@pytest.fixture
def load_content(tmp_path):
    """Return a function that saves text or bytes as t.csv and loads it with the given options."""

    def load_content(content, binary_target=False, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_file(path, Selection(**options), binary_target=binary_target)

    return load_content
