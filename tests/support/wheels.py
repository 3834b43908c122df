"""Small wheels for a package index in a local directory."""

import base64
import hashlib
import os
import ssl
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

SOLVER_SOURCE = """
import numpy as np
def fit(X, y):
    import regbench
    solution, seconds = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y, rcond=None)[0], 0.1
    {}
    return regbench.Fit(solution[0], solution[1:], seconds=seconds)
"""


def compute_digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def build_wheel(directory, name, version, files, requires=(), tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = {
        **files,
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    records = [f"{path},sha256={compute_digest(content)},\n" for path, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*records, f"{info}/RECORD,,\n"])
    with zipfile.ZipFile(Path(directory, f"{name}-{version}-{tag}.whl"), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)


def build_solver_wheel(directory, name, version, statement="pass", **options):
    """`statement` may change `solution`, or `seconds`, which the solver reports as its time."""
    source = SOLVER_SOURCE.format(statement)
    build_wheel(directory, name, version, {f"{name}.py": source}, **options)


def build_numpy_wheel(directory):
    """A wheel that puts this environment's NumPy on the path, so that nothing is downloaded."""
    links = Path(directory, "numpy_links")
    links.mkdir()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        if not path.name.endswith("-info"):
            (links / path.name).symlink_to(path)
    build_wheel(directory, "numpy", np.__version__, {"numpy.pth": f"{links}\n"})


def configure_local_index(directory, monkeypatch):
    """Enter `directory`, and make its new subdirectory of wheels the only index of uv and pip."""
    monkeypatch.chdir(directory)
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    (wheel_directory := directory / "wheels").mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel_directory))
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(directory / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
    monkeypatch.setenv("PATH", os.defpath)
    return wheel_directory


def create_certificate(directory):
    """Return the path of a new CA certificate, and a server context for 127.0.0.1 that it signs."""
    command = "openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=index -keyout index.key -out index.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(
            f"{command} {options}".split(), cwd=directory, capture_output=True, check=True
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "index.pem", directory / "index.key")
    return directory / "ca.pem", context


@contextmanager
def serve_index(directory, credentials, tls_context=None):
    """Serve `directory` as a simple index on 127.0.0.1, and yield its URL with `credentials`."""
    authorization = f"Basic {base64.b64encode(credentials.encode()).decode()}"

    class IndexHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            section, _, name = self.path.strip("/").partition("/")
            paths = list(directory.glob(f"{name}-*" if section == "simple" else name))
            if self.headers["Authorization"] != authorization or not paths:
                self.send_error(401 if paths else 404)
                return
            links = "".join(f'<a href="/files/{path.name}">{path.name}</a>' for path in paths)
            body = links.encode() if section == "simple" else paths[0].read_bytes()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), IndexHandler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http{'s' if tls_context else ''}://{credentials}@127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()
