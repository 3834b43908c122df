"""Redraw the guide's plot of solvers, on an idle machine: python benchmarks/solver_plot.py.

It needs the extra `dev`, and Chromium on the PATH.
"""

import shutil
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import regbench

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "guide" / "solvers.png"


def save_plot(html):
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.set_content(html)
        page.add_style_tag(content=".figures.large { grid-template-columns: repeat(3, 1fr) }")
        page.locator(".solver-plots .figures").screenshot(path=OUTPUT_PATH)


if __name__ == "__main__":
    start_time = time.perf_counter()
    results = regbench.compare("randhie-counts", solvers="all", device="cpu", threads=1)
    print(results, f"The run took {time.perf_counter() - start_time:.0f} s.", sep="\n")
    save_plot(results.render("html"))
