"""Rankings, the sentences on speed, timing tables and scaling sweeps."""

from dataclasses import replace

import pytest

from regbench.reports.content import sweeps, timing_tables
from regbench.reports.content.ranking import build_rank_cell
from regbench.reports.content.speed import describe_fastest_backends
from regbench.reports.content.text import ResultLabeler
from regbench.results.schema import Trace
from tests.reports.factories import (
    make_problem_result,
    make_run,
    make_scaling_run,
    make_single_problem_run,
    make_timed_result,
    render_unwrapped,
)


def get_ranks(*results):
    return [build_rank_cell(make_problem_result(*results), result).text for result in results]


def get_cell_texts(table):
    return [[cell.text for cell in row] for row in table.rows]


@pytest.mark.parametrize("verdict", ["disagree", "limited", "error"])
def test_only_agreeing_results_are_ranked(verdict):
    results = [
        make_timed_result("incorrect", 1e-6, verdict),
        make_timed_result("correct"),
        make_timed_result("slow", 4e-3),
    ]
    assert get_ranks(*results) == ["", "fastest", "4.0×"]
    assert describe_fastest_backends(make_single_problem_run(*results)) == [
        "correct is the fastest correct backend, 4.0× as fast as slow."
    ]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (make_timed_result("overlapping", 1.3e-3, half_width=0.3), ["tie", "tie"]),
        (make_timed_result("within the noise", 1.04e-3), ["tie", "tie"]),
        (make_timed_result("one sample", 1.3e-3, sample_count=1), ["tie", "tie"]),
        (make_timed_result("slower", 1.3e-3), ["fastest", "1.3×"]),
        (make_timed_result("no samples", 1e-6, sample_count=0), ["fastest", ""]),
        (make_timed_result("other dtype", 1e-6, dtype="float32"), ["fastest", "fastest"]),
    ],
)
def test_results_tie_unless_their_times_are_distinguishable(other, expected):
    assert get_ranks(make_timed_result("first"), other) == expected


def test_outright_winners_are_named_before_ties():
    a, b, c = make_timed_result("a"), make_timed_result("b"), make_timed_result("c", 3e-3)
    tied = make_problem_result(a, b, c, name="small")
    won = [
        make_problem_result(a, make_timed_result("b", ratio * 1e-3), name=f"p{ratio}")
        for ratio in (2, 3, 20)
    ]
    assert describe_fastest_backends(make_run(tied, *won)) == [
        "a is the fastest correct backend on 3 of 4 problems, 2.0× to 20× as fast as b.",
        "a and b tie on small.",
    ]
    (sentence,) = describe_fastest_backends(make_run(tied))
    assert sentence.endswith("backends; c takes 3.0× the best time.")


def test_terminal_summary_has_one_sentence_for_each_dtype():
    def make_problem_won_by(winner):
        times = {"a": 2e-3, "b": 2e-3, winner: 1e-3}
        dtypes = "float64", "float32"
        results = (make_timed_result(b, times[b], dtype=dtype) for dtype in dtypes for b in times)
        return make_problem_result(*results, name=winner * 2)

    report = make_run(make_problem_won_by("a"), make_problem_won_by("b")).render("txt")
    assert report.splitlines()[-3:] == [
        "All 8 fits agree with the exact answer.",
        "In float64, a is the fastest correct backend on aa, 2.0× as fast as b.",
        "In float32, a is the fastest correct backend on aa, 2.0× as fast as b.",
    ]


@pytest.mark.parametrize("suffix", ["txt", "md", "html"])
def test_own_solver_win_also_names_the_fastest_correct_outside_library(suffix):
    results = make_single_problem_run(
        make_timed_result("numpy", 1e-3, own_solver=True),
        make_timed_result("numba", 2e-3, own_solver=True),
        make_timed_result("sklearn", 3e-3, "disagree"),
        make_timed_result("statsmodels", 4e-3),
        make_timed_result("torch", 9e-3),
    )
    report = render_unwrapped(results, suffix)
    assert "numpy (regbench’s own solver) is the fastest correct backend" in report
    assert "The fastest outside library is statsmodels." in report


def test_outside_library_is_not_repeated_if_it_won():
    results = make_single_problem_run(
        make_timed_result("numpy", 2e-3, own_solver=True), make_timed_result("sklearn")
    )
    assert describe_fastest_backends(results) == [
        "sklearn is the fastest correct backend, 2.0× as fast as numpy (regbench’s own solver)."
    ]


@pytest.mark.parametrize("suffix", ["txt", "md", "html", "xml"])
def test_busy_machine_is_reported(suffix):
    problem = make_problem_result(make_timed_result("a"), other_load=1.7)
    assert "busy" not in make_run(problem).render(suffix)
    report = render_unwrapped(make_run(replace(problem, busy=True)), suffix)
    assert "The machine was busy during timing: other processes used up to 1.7 CPU cores" in report


def test_busy_warning_precedes_the_page_headline():
    page = make_single_problem_run(make_timed_result("a"), busy=True).render("html")
    assert page.index("The machine was busy") < page.index("<h1>")


@pytest.mark.parametrize(
    ("sample_counts", "expected_heading", "expected_suffixes"),
    [
        ((6, 10), "95% interval", ["ms", "ms"]),
        ((3, 3), "range of 3 samples", ["ms", "ms"]),
        ((10, 5), "interval", ["(95% interval)", "(range of 5 samples)"]),
        ((10, 1), "95% interval", ["ms", "–"]),
    ],
)
def test_interval_is_named_by_its_sample_count(sample_counts, expected_heading, expected_suffixes):
    results = make_single_problem_run(
        *(make_timed_result(f"b{i}", 2e-3, sample_count=n) for i, n in enumerate(sample_counts))
    )
    table = timing_tables.build_cost_table(results.problems[0], ResultLabeler(results))
    assert table.columns[2].heading == expected_heading
    for row, suffix in zip(table.rows, expected_suffixes, strict=True):
        assert row[2].text.endswith(suffix)


def test_time_to_digits_ignores_an_accuracy_that_is_lost_again():
    errors = (1.0, 1e-7, 1e-2, 1e-4, 1e-7)
    trace = Trace(tuple(range(5)), errors, errors, seconds=(0.1, 0.2, 0.3, 0.4, 0.5))
    results = make_single_problem_run(
        make_timed_result("sgd", 0.6, digits=7.0, trace=trace), make_timed_result("direct", 0.01)
    )
    table = timing_tables.build_time_to_digits_table(results.problems[0], ResultLabeler(results))
    assert get_cell_texts(table) == [
        ["sgd", "400 ms", "500 ms", "not reached"],
        ["direct", "10 ms", "10 ms", "10 ms"],
    ]
    assert "Error against elapsed time" in results.render("html")


def test_trace_without_times_has_no_time_plot_or_table():
    trace = Trace((0, 1), (1.0, 0.5), (1.0, 1e-9))
    page = make_single_problem_run(make_timed_result("sgd", trace=trace)).render("html")
    assert "Error against steps" in page
    assert "elapsed time" not in page
    assert "time to 3 digits" not in page


def test_sweep_reports_the_crossover_sizes():
    results = make_scaling_run()
    (sweep,) = sweeps.find_sweeps(results)
    assert sweeps.describe_sweep(sweep, ResultLabeler(results)) == (
        "numpy is fastest from 100 rows. torch cuda is fastest from 10,000 rows."
    )
    assert get_cell_texts(sweeps.build_crossover_table(sweep)) == [
        ["best GPU against best CPU", "from 10,000 rows", "from 1,000,000 rows"],
        ["torch", "from 1,000 rows", "from 100,000 rows"],
    ]
    (device_row,) = get_cell_texts(timing_tables.build_device_table(results.problems[2]))
    assert device_row[-2:] == ["GPU, 50×", "CPU, 2.0×"]


def test_backend_is_not_called_fastest_from_a_size_where_it_tied():
    problems = [
        make_problem_result(
            make_timed_result("a", 1.0),
            make_timed_result("b", time),
            name=f"{row_count}",
            rows=row_count,
            scaling=True,
        )
        for row_count, time in ((100, 1.0), (1000, 9.0))
    ]
    results = make_run(*problems)
    (sweep,) = sweeps.find_sweeps(results)
    assert sweeps.describe_sweep(sweep, ResultLabeler(results)) == (
        "a and b are fastest from 100 rows. a is fastest from 1,000 rows."
    )


def test_gpu_crossover_requires_every_larger_size():
    assert sweeps.find_gpu_crossover({1: True, 2: False, 3: True}) == 3
    assert sweeps.find_gpu_crossover({1: True, 2: False}) is None


def test_sweeps_cover_columns_and_threads():
    problems = [
        make_problem_result(
            make_timed_result("a"),
            terms=("x",) * term_count,
            threads=thread_count,
            dataset=f"d{term_count}",
            scaling=True,
        )
        for term_count, thread_count in [(1, 1), (1, 2), (3, 2)]
    ]
    actual = {
        sweep.quantity: [size for size, _ in sweep.steps]
        for sweep in sweeps.find_sweeps(make_run(*problems))
    }
    assert actual == {"columns": [1, 3], "threads": [1, 2]}


@pytest.mark.parametrize(("recorded_seconds", "is_flagged"), [(0.11, False), (5.0, True)])
def test_time_plot_flags_a_recorded_fit_much_slower_than_a_warm_fit(recorded_seconds, is_flagged):
    trace = Trace((0, 1), (1.0, 0.5), (1.0, 1e-9), seconds=(0.01, recorded_seconds))
    page = make_single_problem_run(make_timed_result("sgd", 0.1, trace=trace)).render("html")
    assert ("The recorded fit of sgd took" in page) == is_flagged


def test_ratio_names_its_problems_if_others_have_no_runner_up():
    fast, slow = make_timed_result("a", 1e-3), make_timed_result("b", 4e-3)
    run = make_run(make_problem_result(fast, slow, name="p"), make_problem_result(fast, name="q"))
    assert describe_fastest_backends(run) == [
        "a is the fastest correct backend on both problems, 4.0× as fast as b on p."
    ]
