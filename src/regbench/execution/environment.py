"""The machine that a run is on, and the environment variables of its workers."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from regbench.resources import count_usable_cores
from regbench.results.schema import Environment

_THREAD_COUNT_VARIABLES = (
    *(f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "BLIS", "RAYON")),
    "VECLIB_MAXIMUM_THREADS",
    "POLARS_MAX_THREADS",
)
_TRIM_THRESHOLD = "MALLOC_TRIM_THRESHOLD_"
_DEFAULT_VARIABLES = {
    # With glibc's adaptive thresholds, the heap's layout decides whether each fit faults its
    # temporary arrays in again, and identical workers differ by up to 30%.
    _TRIM_THRESHOLD: str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # number the GPUs as nvidia-smi does
}


def _read_command_output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return process.stdout.strip() if process.returncode == 0 else ""


def _get_cpu_name() -> str:
    if (cpu_info := Path("/proc/cpuinfo")).exists():
        for line in cpu_info.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return _read_command_output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def get_gpu_name() -> str | None:
    """Return the name of the first GPU that `CUDA_VISIBLE_DEVICES` selects, by index or UUID."""
    device_id = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if device_id.isdecimal():
        output = _read_command_output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
        names, index = output.splitlines(), int(device_id)
        return names[index] if index < len(names) else None
    if device_id.startswith(("GPU-", "MIG-")):
        # Each entry is "GPU 0: NAME (UUID: ...)", followed by a line for each MIG instance.
        for entry in re.split(r"(?m)^GPU \d+: ", _read_command_output("nvidia-smi", "-L")):
            if f"(UUID: {device_id}" in entry:
                return entry.partition(" (UUID: ")[0]
    return None


def describe_machine() -> Environment:
    """Describe the hardware. `WorkerPool` adds the library versions and BLAS builds."""
    return Environment(
        python=platform.python_version(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=_get_cpu_name(),
        cores=count_usable_cores(),
        memory=psutil.virtual_memory().total,
        gpu=get_gpu_name(),
    )


def build_worker_environment(device: str, thread_count: int, is_external: bool) -> dict[str, str]:
    """Return a worker's environment variables. `is_external` means another interpreter."""
    inherited = dict(os.environ)
    if dask := sys.modules.get("dask"):  # its nanny sets this variable for Dask's own benefit
        key = f"distributed.nanny.pre-spawn-environ.{_TRIM_THRESHOLD}"
        if inherited.get(_TRIM_THRESHOLD) == str(dask.config.get(key, None)):
            del inherited[_TRIM_THRESHOLD]
    environment = {
        **_DEFAULT_VARIABLES,
        **inherited,
        **dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)),
        "PYTHONWARNINGS": "ignore",  # the first fit records warnings; timed fits print none
    }
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    if is_external:  # keep this environment's packages and bytecode out of the other one
        for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
            environment.pop(name, None)
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
    return environment
