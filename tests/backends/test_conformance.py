"""Run the conformance checks on the built-in backends."""

import pytest

from regbench.conformance import *  # noqa: F403

pytestmark = pytest.mark.slow
