"""pytest's hooks. They load in every pytest session, so heavy imports are deferred.

A test that takes the `regbench_fit` fixture runs once for each dataset, backend, device and
precision.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from regbench.errors import InputError

if TYPE_CHECKING:
    from regbench.pytest_suite import BenchmarkResult, BenchmarkSuite

_SUITE = pytest.StashKey["BenchmarkSuite"]()
_COMPARED_RUNS = pytest.StashKey[list[Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("regbench").addoption
    add_option(
        "--regbench", default="", metavar="ARGS", help="Data and options, as for `regbench run`."
    )
    add_option(
        "--regbench-report", type=Path, metavar="DIR", help="Write results.json and report.html."
    )
    add_option(
        "--regbench-baseline", type=Path, metavar="FILE", help="Fail on regressions from it."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and skips without one")


def _get_suite(config: pytest.Config) -> "BenchmarkSuite":
    from regbench.pytest_suite import BenchmarkSuite

    if _SUITE not in config.stash:
        config.stash[_SUITE] = BenchmarkSuite(config)
    return config.stash[_SUITE]


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.getoption("regbench") or session.config.getoption("regbench_baseline"):
        _get_suite(session.config)  # an invalid option is then a usage error


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "regbench_fit" not in metafunc.fixturenames:
        return
    metafunc.parametrize(
        "regbench_fit", _get_suite(metafunc.config).list_parameters(), indirect=True
    )


@pytest.fixture(scope="session")
def _regbench_suite(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> "BenchmarkSuite":
    suite = request.config.stash[_SUITE]
    calls = (getattr(item, "callspec", None) for item in request.session.items)
    keys = [call.params["regbench_fit"] for call in calls if call and "regbench_fit" in call.params]
    is_xdist_worker = hasattr(request.config, "workerinput")
    shared_directory = tmp_path_factory.getbasetemp().parent if is_xdist_worker else None

    def abort_session(message: str, exit_status: int) -> NoReturn:
        if is_xdist_worker:  # pytest-xdist reports a worker's exit as an internal error
            pytest.fail(f"regbench: {message}", pytrace=False)
        pytest.exit(f"regbench: {message}", exit_status)

    try:
        results = suite.run_benchmarks(keys, shared_directory)
    except InputError as error:
        abort_session(str(error), pytest.ExitCode.USAGE_ERROR)
    if results.exit_status == 3:
        abort_session("every backend was skipped, so nothing was judged", 3)
    current = results.environment
    for warn, saved in request.config.stash.get(_COMPARED_RUNS, []):
        pairs = {"GPU": (saved["gpu"], current.gpu)}
        pairs |= {name: (saved["versions"].get(name, v), v) for name, v in current.versions.items()}
        if changes := [
            f"{name} {old} -> {new}" for name, (old, new) in pairs.items() if old != new
        ]:
            warn(f"Changed since the saved run: {', '.join(changes)}.")
    return suite


@pytest.fixture
def regbench_fit(
    request: pytest.FixtureRequest, _regbench_suite: "BenchmarkSuite", benchmark: Any
) -> "BenchmarkResult":
    """One backend's result on one dataset, with its times recorded in pytest-benchmark."""
    return _regbench_suite.record_benchmark(request.param, benchmark)


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: Any) -> None:
    if (suite := config.stash.get(_SUITE, None)) and suite.results:
        environment = suite.results.environment
        machine_info["regbench"] = {
            name: getattr(environment, name) for name in ("versions", "gpu", "blas", "cores")
        }


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_compare_machine_info(
    config: pytest.Config, benchmarksession: Any, machine_info: Any, compared_benchmark: Any
) -> None:
    """No worker has started yet, so the comparison of versions is deferred."""
    if saved := compared_benchmark["machine_info"].get("regbench"):
        machine_info["regbench"] = saved
        config.stash.setdefault(_COMPARED_RUNS, []).append((benchmarksession.logger.warning, saved))
