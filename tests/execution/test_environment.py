import os

import pytest

from regbench import InputError
from regbench.execution import backend_spec, environment
from regbench.worker.messages import ModuleSource

FAKE_NVIDIA_SMI = """#!/bin/sh
if [ "$1" != -L ]; then printf 'Card A\\nCard B\\n'; exit; fi
echo 'GPU 0: Card A (UUID: GPU-aaaa-1)'
echo 'GPU 1: Card B (UUID: GPU-bbbb-2)'
echo '  MIG 1g.5gb Device 0: (UUID: MIG-cccc-3)'
"""


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(FAKE_NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        (None, "Card A"),
        ("1,0", "Card B"),
        ("GPU-bb", "Card B"),
        ("MIG-cccc-3", "Card B"),
        ("", None),
        ("-1", None),
        ("2", None),
    ],
)
def test_recorded_gpu_follows_visible_devices(monkeypatch, visible_devices, expected):
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert environment.describe_machine().gpu == expected


@pytest.mark.usefixtures("two_gpus")
def test_default_backends_include_the_gpu_solver_only_with_a_gpu(monkeypatch):
    gpu_spec = backend_spec.resolve_backends([])[-1]
    assert gpu_spec.name == "torch-cholesky"
    assert gpu_spec.only_device == "cuda"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert len(backend_spec.resolve_backends([])) == 5


@pytest.mark.slow
@pytest.mark.parametrize(("inherited", "expected"), [("65536", str(2**28)), ("1000", "1000")])
def test_dasks_trim_threshold_is_replaced_and_the_users_is_kept(monkeypatch, inherited, expected):
    pytest.importorskip("distributed")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", inherited)
    variables = environment.build_worker_environment("cpu", 1, is_external=False)
    assert variables["MALLOC_TRIM_THRESHOLD_"] == expected


def test_tensorflow_advice_names_an_unsupported_python_version():
    advice = backend_spec.format_install_advice("tensorflow", (3, 15))
    assert "Python 3.15" in advice
    assert "pip install" not in advice
    assert "pip install tensorflow" in backend_spec.format_install_advice("tensorflow", (3, 14))


def test_python_option_selects_an_environment_and_is_not_passed_on(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch(0o755)
    spec = backend_spec.parse_backend_spec(f"torch[python={tmp_path},epochs=3]")
    assert spec.python == str(tmp_path / "bin/python")
    assert spec.options == {"epochs": 3}
    with pytest.raises(InputError, match="not a Python interpreter"):
        backend_spec.parse_backend_spec(f"torch[python={tmp_path / 'absent'}]")


def test_package_and_object_name_an_installed_backend():
    spec = backend_spec.parse_backend_spec("sklearn.linear_model:Ridge[alpha=2]")
    assert spec.name == "Ridge[alpha=2]"
    assert spec.source == ModuleSource("sklearn.linear_model", "Ridge")
    with pytest.raises(InputError, match="Did you mean sklearn"):
        backend_spec.parse_backend_spec("sklern")
