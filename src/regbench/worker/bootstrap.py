"""A worker's entry script. It makes `regbench` importable without any of its dependencies."""

import json
import os
import sys
from functools import partial
from pathlib import Path

_IMPORT_STUB = """\
import importlib.util, sys
spec = importlib.util.spec_from_file_location(__name__, {path!a})
sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
"""


def write_import_stub(directory: Path, module_name: str, path: str) -> None:
    """Make the file at `path` importable as `module_name`, given `directory` on `sys.path`.

    Unlike an entry in `sys.modules`, a stub also reaches the children of a process pool.
    """
    (directory / f"{module_name}.py").write_text(_IMPORT_STUB.format(path=path))


def run_worker() -> None:
    settings = json.loads(sys.argv.pop())
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # the script's directory, whose modules would shadow others
    stub_directory = Path(os.environ["TMPDIR"], "modules")
    stub_directory.mkdir()
    write_stub = partial(write_import_stub, stub_directory)
    write_stub("regbench", settings["package_origin"])
    sys.path[:] = [str(stub_directory), *(settings["sys_path"] or sys.path)]

    from regbench.worker.server import serve_requests

    serve_requests(settings["socket_fd"], settings["shared_fd"], write_stub)


if __name__ == "__main__":
    run_worker()
