"""Public files, fetched once from a pinned URL and checked by hash."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from regbench.errors import InputError

HOST = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class PublicFile:
    name: str  # its path inside the cache, or inside REGBENCH_DATA_DIR
    url_path: str  # owner/repository/commit/path
    sha256: str

    def fetch_path(self) -> Path:
        """Return the local path, downloading the file if it is not cached."""
        url = f"{HOST}/{self.url_path}"
        if directory := os.environ.get("REGBENCH_DATA_DIR"):
            path = Path(directory, self.name).expanduser()
            if not path.is_file():
                raise InputError(f"REGBENCH_DATA_DIR lacks {self.name}. Save {url} as {path}.")
            if hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256:
                raise InputError(f"{path} has the wrong SHA-256. Replace it with {url}.")
            return path
        import pooch

        path = Path(pooch.os_cache("regbench"), self.name)
        try:
            pooch.retrieve(url, self.sha256, path.name, path.parent)
        except (OSError, ValueError) as error:  # requests' errors are OSErrors
            reason = "wrong SHA-256" if type(error) is ValueError else type(error).__name__
            raise InputError(
                f"Could not download {self.name} ({reason}). Save {url} as {path}, "
                f"or set REGBENCH_DATA_DIR to a directory that contains {self.name}."
            ) from None
        return path
