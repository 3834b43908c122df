import pytest

from regbench.execution.problem_description import build_source_columns, build_term_structure
from regbench.execution.shared_arrays import SharedArrayFile
from regbench.worker.messages import LoadRequest
from regbench.worker.session import FitSession


@pytest.fixture
def open_session():
    """Return a function that loads a problem into a backend in this process."""
    shared = SharedArrayFile()

    def open_problem(backend, problem, device="cpu"):
        columns = (
            build_source_columns(problem) if getattr(backend, "needs_source_columns", 0) else None
        )
        layouts, structure = shared.write_problem(problem, "float64"), build_term_structure(problem)
        request = LoadRequest(layouts, problem.model, 1e-8, "nonrobust", structure, columns)
        backend.start(device, 1)
        session = FitSession(backend, device, shared.file.fileno(), request)
        session.load_task()
        return session

    with shared.file:
        yield open_problem
