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


@pytest.fixture(scope="session")
def survey():
    """A table with two factors and a target for each family."""
    generator, row_count = np.random.default_rng(1), 240
    x, tier = generator.normal(size=row_count), generator.integers(1, 4, row_count)
    dose = generator.choice(["low", "medium", "high"], row_count)
    eta = 0.5 * x + 0.5 * (tier == 2) - 0.4 * (tier == 3) + 0.7 * (dose == "high")
    eta += 0.3 * (dose == "medium")
    return pd.DataFrame(
        {
            "x": x,
            "tier": tier,
            "dose": dose,
            "y": generator.normal(eta),
            "sold": 1 * (generator.logistic(eta) > 0),
            "visits": generator.negative_binomial(2, 2 / (2 + np.exp(1 + eta))),
            "cost": generator.gamma(4, np.exp(eta / 3)),
        }
    )


@pytest.fixture
def assert_agrees(verify_text, survey):
    """A function that asserts that a text agrees, with its standard errors, and returns the run."""

    def verify(text, frame=survey, has_stderr=True, **options):
        results = verify_text(text, frame, **options)
        ((_, result),) = results
        assert result.verdict == "agree", result.cause
        assert (result.stderr_digits is not None) == has_stderr
        assert not (has_stderr and any("standard errors" in name for name in result.unjudged))
        return results

    return verify
