from types import SimpleNamespace

import pytest

from regbench import resources


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Return a function that builds a fake hierarchy, on a machine of 64 cores and 10,000 bytes."""
    monkeypatch.setattr(resources, "_PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(resources.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources.psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr(
        resources.psutil, "virtual_memory", lambda: SimpleNamespace(available=10000)
    )

    def write_files(membership, filesystem, files, mount_root="/"):
        mountinfo = f"36 27 0:32 {mount_root} {tmp_path}/fs rw shared:1 - {filesystem}\n"
        files = {f"fs/{name}": text for name, text in files.items()}
        for name, text in {"cgroup": membership, "mountinfo": mountinfo, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


def test_v2_limits_of_an_ancestor_apply(write_cgroups):
    files = {
        "job/step/cpu.max": "max 100000\n",
        "job/step/memory.max": "max\n",
        "job/cpu.max": "350000 100000\n",
        "job/memory.max": "1000\n",
        "job/memory.current": "700\n",
        "job/memory.stat": "anon 400\nactive_file 100\ninactive_file 200\n",
    }
    write_cgroups("0::/job/step\n", "cgroup2 cgroup2 rw", files)
    assert resources.count_usable_cores() == 3
    assert resources.get_free_memory() == 600


@pytest.mark.parametrize(("mount_root", "directory"), [("/", "docker/a/"), ("/docker/a", "")])
def test_v1_limits_apply(write_cgroups, mount_root, directory):
    files = {
        f"{directory}cpu.cfs_quota_us": "50000\n",
        f"{directory}cpu.cfs_period_us": "100000\n",
        f"{directory}memory.limit_in_bytes": "1000\n",
        f"{directory}memory.usage_in_bytes": "900\n",
        f"{directory}memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
    }
    write_cgroups("4:cpu,memory:/docker/a\n", "cgroup cgroup rw,cpu,memory", files, mount_root)
    assert resources.count_usable_cores() == 1
    assert resources.get_free_memory() == 300


def test_machine_is_the_limit_without_a_quota(write_cgroups):
    files = {"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}
    write_cgroups("4:cpu:/\n", "cgroup cgroup rw,cpu", files)
    assert resources.count_usable_cores() == 64
    assert resources.get_free_memory() == 10000
