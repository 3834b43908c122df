"""The HTML pages: layout in a browser, charts, size and privacy."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.protocol import Model
from regbench.reports.charts import data_plots
from regbench.reports.charts.axis import Axis
from regbench.reports.charts.chart import Chart
from regbench.reports.charts.palette import Palette
from regbench.reports.registry import BISECTION_RENDERERS, CHECK_RENDERERS
from regbench.results.statistics import Scatter
from tests.reports.factories import (
    make_bisection,
    make_check,
    make_problem_result,
    make_profiled_problem,
    make_run,
    make_run_with_markup,
    make_scaling_run,
    make_search_run,
    make_single_problem_run,
    make_ten_result_run,
    make_timed_result,
)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install Chromium to run this test")
    offline = ["--disable-background-networking", "--disable-component-update", "--no-pings"]
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[*offline, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


def render_profiled_page(**options):
    return make_run(make_profiled_problem(**options)).render("html")


# For each page: a function that renders it, and phrases that must be visible.
PAGES = {
    "private": (render_profiled_page, ["Fitted line at each step", "Jarque-Bera", "holds no rows"]),
    "points": (lambda: render_profiled_page(points=True), ["Residuals against predicted"]),
    "logistic": (lambda: render_profiled_page(kind="logistic"), ["Calibration", "Pearson χ²"]),
    "markup": (
        lambda: make_run_with_markup().render("html"),
        ["is wrong on =[red]<img src=x>$a$", "not finite"],
    ),
    "search": (
        lambda: make_search_run().render("html"),
        ["Validation curve", "Coefficient path", "Ridge(alpha=10.0)"],
    ),
    "scaling": (
        lambda: make_scaling_run().render("html"),
        ["Peak memory against rows", "GPU faster with transfer", "cuda leads"],
    ),
    "ten results": (lambda: make_ten_result_run().render("html"), ["15.0 digits", "123 µs"]),
    "check": (lambda: CHECK_RENDERERS["html"](make_check()), ["changed method"]),
    "bisection": (lambda: BISECTION_RENDERERS["html"](make_bisection()), ["1.9.0", "scipy"]),
}
FIND_OVERFLOWING_ELEMENTS = """() => [...document.querySelectorAll('html, .responsive, td')]
    .filter(element => element.scrollWidth > element.clientWidth + 1)
    .map(element => element.innerText.slice(0, 60))"""


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_page_opens_offline_and_no_table_overflows(browser, tmp_path, name):
    render_page, phrases = PAGES[name]
    path = tmp_path / "report.html"
    path.write_text(render_page(), encoding="utf-8")
    page = browser.new_page(offline=True)
    messages, requested_urls = [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", messages.append)
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    for width in (1280, 800, 390, 360):
        page.set_viewport_size({"width": width, "height": 740})
        assert page.evaluate(FIND_OVERFLOWING_ELEMENTS) == [], f"at {width} px"
    visible_text = page.inner_text("body")
    assert [phrase for phrase in phrases if phrase not in visible_text] == []
    assert page.locator("img, script").count() == 0
    assert messages == []
    assert requested_urls == [path.as_uri()]
    page.close()


@pytest.mark.parametrize("points", [True, False])
def test_page_size_does_not_grow_with_the_row_count(points):
    small, large = (len(render_profiled_page(row_count=n, points=points)) for n in (1_000, 100_000))
    assert large < 1.05 * small < 100_000


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--points"]])
def test_private_rows_are_saved_only_with_points(tmp_path, options):
    table = np.random.default_rng(1).normal(size=(60, 2)).round(9)
    np.savetxt(tmp_path / "own.csv", table, "%.9f", ",", header="x,y", comments="")
    command = [sys.executable, "-m", "regbench", "run", "own.csv", "--target", "y", "--out", "."]
    subprocess.run([*command, "--backend", "numpy", *options], cwd=tmp_path, check=True)
    saved = "".join(
        (tmp_path / name).read_text("utf-8") for name in ("results.json", "report.html")
    )
    assert any(f"{cell:.9f}"[:-2] in saved for cell in table.flat) == bool(options)
    assert ('class="points"' in saved) == bool(options)


def test_small_private_table_names_the_points_option():
    assert "too few rows to describe" in render_profiled_page(row_count=8)


def test_dataset_at_several_thread_counts_is_profiled_once():
    problem = make_profiled_problem(name="table")
    page = make_run(problem, replace(problem, name="again", threads=1)).render("html")
    assert page.count("The data and the fit") == 1


def test_backend_keeps_its_color_across_dtypes_devices_and_runs():
    results = [
        make_timed_result("mine"),
        make_timed_result("torch"),
        make_timed_result("torch", dtype="float32"),
        make_timed_result("torch", device="cuda"),
    ]
    palette = Palette(make_single_problem_run(*results))
    other_series, *torch_series = map(palette.get_series, results)
    alone = Palette(make_single_problem_run(results[1])).get_series(results[1])
    assert {series.index for series in torch_series} == {alone.index}
    assert other_series.index != alone.index
    assert len({series.marker_path for series in torch_series}) == 3


def test_fitted_curve_applies_the_inverse_link():
    problem = make_problem_result(model=Model("poisson"))
    curve = data_plots.compute_fitted_curve(problem, 1.0, 2.0, Scatter((-1.0, 1.0), (0.0, 0.0)))
    x, y = np.array(curve).T
    assert len(x) > 10
    np.testing.assert_allclose(y, np.exp(1 + 2 * x))


def test_model_with_an_offset_has_no_fitted_curve():
    problem = make_profiled_problem(name="table", kind="poisson")
    for has_offset in (False, True):
        charts = data_plots.plot_target_against_terms(
            replace(problem, has_offset=has_offset), problem.profile
        )
        assert ("line fit" in charts[0].render_svg()) != has_offset


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.none() | st.floats(), max_size=4), st.booleans())
def test_chart_of_any_values_has_finite_coordinates_and_ticks_in_range(values, is_log):
    axis = Axis("", values, is_log)
    chart = Chart("", axis, axis)
    chart.add_line(zip(values, values, strict=True), "")
    assert not re.search(r"nan|inf", chart.render_svg())
    ticks = axis.compute_ticks(6)
    assert len({label for _, label in ticks}) == len(ticks) <= 7
    assert all(-0.1 <= fraction <= 1.1 for fraction, _ in ticks)
