import os
import stat
from pathlib import Path

import pytest

from regbench import InputError
from regbench.results import output


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    Path("file").write_text("old")

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        output.write_text(Path("file"), "new")
    assert list(Path().iterdir()) == [Path("file")]
    assert Path("file").read_text() == "old"


def test_a_link_is_written_through_and_its_target_keeps_its_permissions():
    Path("target").touch(mode=0o600)
    Path("link").symlink_to("target")
    output.write_text(Path("link"), "new")
    assert Path("link").is_symlink()
    assert Path("target").read_text() == "new"
    assert stat.S_IMODE(Path("target").stat().st_mode) == 0o600


def test_a_named_pipe_is_written_in_place():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    output.check_output_paths([Path("pipe")], [])
    output.write_text(Path("pipe"), "text")
    assert os.read(reader, 10) == b"text"
    assert Path("pipe").is_fifo()
    os.close(reader)


def test_archiving_keeps_a_link_and_copies_its_target():
    Path("target").write_text("old")
    Path("out").mkdir()
    Path("out/results.json").symlink_to("../target")
    output.archive_previous_outputs(Path("out"), ["results.json"])
    assert Path("out/results.json").is_symlink()
    assert next(Path("out/earlier").glob("*/results.json")).read_text() == "old"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["data.csv"], "overwrite an input"),
        (["symbolic.csv"], "overwrite an input"),
        (["hard.csv"], "overwrite an input"),
        (["a.json", "new/../a.json"], "Two outputs"),
        (["a.json", "dangling.json"], "Two outputs"),
        (["a.json", "a.json/b.csv"], "directory of another"),
        (["."], "is a directory"),
        (["data.csv/report.html"], "Cannot write"),
    ],
)
def test_conflicting_output_paths_are_refused(outputs, message):
    Path("data.csv").touch()
    Path("symbolic.csv").symlink_to("data.csv")
    Path("hard.csv").hardlink_to("data.csv")
    Path("dangling.json").symlink_to("a.json")
    with pytest.raises(InputError, match=message):
        output.check_output_paths(list(map(Path, outputs)), [Path("data.csv")])


def test_an_output_directory_may_be_a_link_to_a_new_directory():
    Path("link").symlink_to("target")
    with output.lock_output_directory(Path("link")) as directory:
        output.write_text(directory / "file", "text")
    assert Path("target/file").read_text() == "text"


def test_an_unusable_archive_is_refused_before_the_run():
    Path("out").mkdir()
    Path("out/earlier").touch()
    with pytest.raises(InputError, match="out/earlier"), output.lock_output_directory(Path("out")):
        pass


@pytest.mark.parametrize(
    ("name", "expected"), [("~/a.csv", "/home/a/a.csv"), ("~$a.xlsx", "~$a.xlsx")]
)
def test_only_a_home_directory_is_expanded(monkeypatch, name, expected):
    monkeypatch.setenv("HOME", "/home/a")
    assert output.expand_home(name) == Path(expected)
