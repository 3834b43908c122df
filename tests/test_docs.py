"""The manual's examples run, and its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def list_examples(page):
    blocks = MarkdownIt().parse(page.read_text())
    return [(b.info, b.content) for b in blocks if b.type == "fence" and b.info in ("python", "sh")]


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(list_examples, PAGES)], ids=lambda page: page.name)
def test_examples(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run_command(*command, status=0):
        options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "text": True}
        process = subprocess.run(command, capture_output=True, check=False, **options)
        assert process.returncode == status, f"{command[-1]}\n{process.stdout}{process.stderr}"
        assert "Traceback" not in process.stderr

    for language, text in list_examples(page):
        if language == "sh":
            for line in text.splitlines():
                run_command("sh", "-c", line, status=int(line.endswith("# exits 1")))
        elif name := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / name[1]).write_text(text)
        else:
            run_command(sys.executable, "-c", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
