import numpy as np
import pandas as pd
import pytest

from regbench.inputs.request import Request
from regbench.porting.coefficients import verify_coefficients


@pytest.fixture(scope="session")
def houses():
    """A table with numeric columns, a three-level category and a Boolean column."""
    generator, row_count = np.random.default_rng(0), 90
    frame = pd.DataFrame(
        {
            "area": generator.normal(100, 20, row_count),
            "age": generator.uniform(1, 50, row_count),
            "region": generator.choice(["north", "south", "west end"], row_count),
            "garden": generator.random(row_count) < 0.5,
        }
    )
    signal = 40 + 3 * frame.area - frame.age + 20 * (frame.region == "south") + 8 * frame.garden
    return frame.assign(price=signal + generator.normal(0, 5, row_count))


@pytest.fixture
def verify_text(houses, tmp_path):
    """A function that judges the text of a coefficient table on a data frame."""

    def verify(text, frame=houses, **options):
        frame.to_csv(tmp_path / "data.csv", index=False)
        (tmp_path / "table.txt").write_text(text)
        request = Request((str(tmp_path / "data.csv"),), coefficients=str(tmp_path / "table.txt"))
        return verify_coefficients(request.apply_options(options))

    return verify
