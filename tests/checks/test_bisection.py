"""The search, the attribution and the parsing of arguments, with no process and no index."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from regbench import InputError
from regbench.checks import requirements
from regbench.checks.attribution import attribute_regression
from regbench.checks.bisection import find_boundary, select_versions
from regbench.checks.environments import BuiltEnvironment
from regbench.results.bisection import ReleaseStatus

GOOD, BAD, SKIPPED = ReleaseStatus.GOOD, ReleaseStatus.BAD, ReleaseStatus.SKIPPED


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 30), st.integers(1, 30), st.sets(st.integers(1, 58)))
def test_the_boundary_is_the_narrowest_that_skips_allow(good_count, bad_count, skipped):
    count = good_count + bad_count
    statuses = [GOOD] * good_count + [BAD] * bad_count
    for index in skipped & set(range(1, count - 1)):
        statuses[index] = SKIPPED
    low, high = find_boundary(count, statuses.__getitem__)
    assert low == max(index for index in range(count) if statuses[index] == GOOD)
    assert high == statuses.index(BAD)


def test_the_search_takes_a_logarithmic_number_of_steps():
    tried = []
    assert find_boundary(65, lambda i: tried.append(i) or (BAD if i > 40 else GOOD)) == (40, 41)
    assert len(tried) == 6


def test_versions_are_in_release_order_without_prereleases():
    available = list(map(Version, ["1.10", "1.9", "1.10rc1", "1.2", "1.1", "2"]))
    good, bad = Version("1.2"), Version("1.10.0")
    assert list(map(str, select_versions("a", available, good, bad))) == ["1.2", "1.9", "1.10"]
    assert list(map(str, select_versions("a", available, bad, good))) == ["1.10", "1.9", "1.2"]
    with pytest.raises(InputError, match=r"--good 1.3.*nearest are 1.1, 1.2, 1.9"):
        select_versions("a", available, Version("1.3"), bad)


@pytest.mark.parametrize(
    ("classify", "expected", "pins"),
    [
        (lambda p, _: BAD if p["a"] == "2" else GOOD, "package", {"a": "1"}),
        (lambda p, _: BAD if p["c"] == "2" else GOOD, "dependency", {"a": "1", "c": "1"}),
        (lambda p, _: SKIPPED if p["a"] == "2" else GOOD, "package", {"a": "1"}),
        (lambda p, _: SKIPPED, "unconfirmed", {"a": "1"}),
    ],
)
def test_attribution(classify, expected, pins):
    good, bad = (BuiltEnvironment("", "3.14", dict.fromkeys("abc", version)) for version in "12")
    result = attribute_regression("a", good, bad, classify)
    assert result.attribution == expected
    assert result.pins == pins


def test_an_interpreter_change_is_not_blamed_on_the_package():
    good, bad = BuiltEnvironment("", "3.11", {"a": "1"}), BuiltEnvironment("", "3.14", {"a": "2"})
    result = attribute_regression(
        "a", good, bad, lambda _, python: BAD if python == "3.14" else GOOD
    )
    assert result.attribution == "dependency"
    assert "Python 3.11 → 3.14" in result.detail


@pytest.mark.parametrize(
    "text",
    ["--index-url=x", "-r x", "a==1\n--no-binary :all:", "a @ file:///a.whl", "a==1; id", "$(id)"],
)
def test_options_urls_and_shell_syntax_are_not_requirements(text):
    assert requirements.parse_requirements(text) is None
    with pytest.raises(InputError, match="not a package name"):
        requirements.parse_package_name(text)
    with pytest.raises(InputError, match="not a version"):
        requirements.parse_version("--good", text)


def test_requirements_may_contain_or_be_separated_by_spaces():
    assert list(map(str, requirements.parse_requirements("a == 1"))) == ["a==1"]
    assert list(map(str, requirements.parse_requirements("a==1 b<2"))) == ["a==1", "b<2"]


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("sklearn", ["scikit-learn"]),
        ("torch-lstsq", ["torch"]),
        ("sklearn.linear_model:Ridge[alpha=2]", ["scikit-learn"]),
        ("scipy.py:fit", []),
    ],
)
def test_the_packages_of_a_backend(backend, expected):
    assert requirements.list_backend_packages(backend) == expected


def test_a_package_that_no_default_backend_uses_needs_a_backend():
    assert requirements.choose_backends(["scikit-learn"]) == ("sklearn",)
    with pytest.raises(InputError, match="--backend"):
        requirements.choose_backends(["skglm"])
