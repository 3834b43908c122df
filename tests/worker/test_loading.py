import gc
import sys
from functools import partial

import pytest

import regbench
from regbench import InputError
from regbench.execution.backend_spec import parse_backend_spec
from regbench.worker.adapters import build_backend
from regbench.worker.bootstrap import write_import_stub
from regbench.worker.loading import import_backend_object
from regbench.worker.versions import collect_versions


def test_version_of_a_local_module_changes_with_its_source(tmp_path, monkeypatch):
    path = tmp_path / "local_fits.py"
    path.write_text("def fit(X, y): return 0, [1]\n")
    monkeypatch.syspath_prepend(tmp_path)
    source = parse_backend_spec("local_fits:fit").source
    backend = build_backend(import_backend_object(source, partial(write_import_stub, tmp_path)), {})
    try:
        digest = collect_versions(source, backend)["local_fits.py"]
        path.write_text("def fit(X, y): return 0, [22]\n")
        assert collect_versions(source, backend)["local_fits.py"] != digest
    finally:
        del sys.modules["local_fits"]


@pytest.mark.parametrize("text", ["~$fits.py:fit", "numpy[python=~$venv]"])
def test_path_that_names_no_user_is_refused(text):
    with pytest.raises(InputError, match=r"no file|not a Python interpreter"):
        parse_backend_spec(text)


@pytest.mark.slow
@pytest.mark.parametrize("own_threshold", [None, 123])
def test_fits_run_with_the_default_gc_threshold_or_the_backends_own(tmp_path, own_threshold):
    (tmp_path / "probe.py").write_text(
        "import gc\nfrom regbench.backends.numpy import ClosedForm\n"
        + (f"gc.set_threshold({own_threshold})\n" if own_threshold else "")
        + "class Probe(ClosedForm):\n    def describe(self, data, fit):\n"
        f"        assert gc.get_threshold()[0] == {own_threshold or gc.get_threshold()[0]}\n"
        "        return fit\n"
    )
    regbench.assert_agrees(f"{tmp_path}/probe.py:Probe", "line", rounds=0)
