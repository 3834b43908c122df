from regbench.checks.interpreters import find_interpreter


def test_relative_path_is_not_searched_on_path(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_interpreter("./python") is None
    (tmp_path / "python").symlink_to("bin/python")
    assert find_interpreter("./python") == str(tmp_path / "python")
    assert find_interpreter("python") == str(tmp_path / "bin/python")
