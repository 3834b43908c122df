"""A release that an adapter cannot call is skipped, with the minimum version in the message."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import pytest
import sklearn

from regbench.backends.sklearn import Sklearn
from regbench.backends.versions import hide_modules, require_version
from regbench.protocol import Unsupported
from tests.support import adapters


@pytest.mark.parametrize("installed", ["1.9.0", "1.10.2", "1.9rc1", "2.0.0+cu118", "1.9.dev0"])
def test_minimum_and_later_releases_are_accepted(installed):
    require_version("PyTorch", installed, "1.9", "this backend")


@pytest.mark.parametrize("model_name", adapters.MODELS)
def test_old_sklearn_is_skipped_only_for_newton_cholesky(monkeypatch, model_name):
    monkeypatch.setattr(sklearn, "__version__", "1.1.3")
    task = adapters.make_task(adapters.make_model_problem(model_name))
    Sklearn(defaults=True).load(task)
    if task.model.family.is_least_squares:
        Sklearn().load(task)
    else:
        with pytest.raises(Unsupported, match=r"scikit-learn 1\.2 or later; 1\.1\.3 is installed"):
            Sklearn().load(task)


@pytest.mark.parametrize("defaults", [False, True])
def test_sklearn_before_1_10_is_skipped_for_an_l1_glm(monkeypatch, defaults):
    monkeypatch.setattr(sklearn, "__version__", "1.9.1")
    with pytest.raises(Unsupported, match=r"L1 penalty in a GLM requires scikit-learn 1\.10"):
        Sklearn(defaults).load(adapters.make_task(adapters.make_model_problem("logistic-l1")))


def start_with_version(class_name, module_name, version):
    backend = pkgutil.resolve_name(f"regbench.backends.{class_name}")()
    patch = mock.patch("importlib.metadata.version", return_value=version)
    if module_name != "keras":
        patch = mock.patch.object(import_module(module_name), "__version__", version)
    with patch:
        backend.start("cpu", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "class_name", "module_name", "version", "minimum"),
    [
        ("torch", "torch:TorchSGD", "torch", "1.8.1+cpu", "PyTorch 1.9"),
        ("keras-torch", "keras_torch:KerasOnTorch", "torch", "1.12.1", "PyTorch 2.1"),
        ("keras-torch", "keras_torch:KerasOnTorch", "keras", "3.10.0", "Keras 3.16"),
        ("tensorflow", "tensorflow:TensorFlowSGD", "tensorflow", "2.15.1", "TensorFlow 2.16"),
    ],
)
def test_old_release_is_skipped(call_with_backend, name, class_name, module_name, version, minimum):
    with pytest.raises(Unsupported, match=f"requires {minimum} or later"):
        call_with_backend(name, start_with_version, class_name, module_name, version)


def test_hidden_module_is_importable_again_and_an_imported_one_stays(tmp_path, monkeypatch):
    (tmp_path / "optional_package.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with hide_modules("optional_package", "pytest"):
        assert import_module("pytest") is pytest
        with pytest.raises(ModuleNotFoundError):
            import_module("optional_package")
    assert find_spec("optional_package")
