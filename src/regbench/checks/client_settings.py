"""The part of the user's uv and pip settings that says where packages are and how to get them.

Every other setting is dropped, because it could change which versions are installed
(`override-dependencies`, `UV_CONSTRAINT`) or where uv writes (`output-file`, `target`).
"""

import ast
import json
import os
import re
import ssl
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uv

from regbench.errors import InputError

# Keys of uv.toml, and `UV_*` variables without their prefix.
_CLIENT_SETTING = re.compile(
    r"""(default-|extra-|no-|proxy-)?index.* | find-links | exclude-newer.* | torch-backend
    | keyring-provider | credentials-dir | auth-token | api-key | .*-endpoint-url
    | native-tls | system-certs | tls-.* | (allow-)?insecure-host | (https?|no)-proxy
    | http-.* | request-timeout | offline | concurrent-.* | preview.* | cache-dir | no-cache
    | python-(downloads.*|install-dir|install-mirror|preference|search-path)
    | (no-)?managed-python | astral-mirror-url""",
    re.VERBOSE,
)
_LOCATION_KEYS = ("url", "index-url", "extra-index-url", "find-links", "cache-dir")
_VARIABLE_BY_PIP_KEY = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


@dataclass(frozen=True)
class ClientSettings:
    variables: Mapping[str, str]  # uv's whole environment
    config: str  # the text of a uv.toml
    certificates: bytes  # a PEM bundle; empty for uv's default


def read_client_settings() -> ClientSettings:
    """pip's settings override uv's files, and `UV_*` variables override both."""
    pip_settings = _read_pip_settings()
    variables = _translate_pip_settings(pip_settings) | {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_")
        or _CLIENT_SETTING.fullmatch(name.removeprefix("UV_").lower().replace("_", "-"))
    }
    config: dict[str, Any] = {}
    for path in _iter_uv_config_paths():
        config = _merge_tables(config, _select_client_settings(_read_uv_table(path), path.parent))
    has_uv_index = {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"} & os.environ.keys()
    if _is_true(pip_settings.get("no-index")) and not has_uv_index:
        config = _merge_tables({"pip": {"no-index": True}}, config)
    text = "".join(f"{key} = {_format_toml(value)}\n" for key, value in config.items())
    return ClientSettings(variables, text, _read_certificates(pip_settings))


def _is_true(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on")


def _read_pip_settings() -> dict[str, str]:
    # The options override the user's `python`, `log` and `quiet`, which apply to `pip config` too.
    command = [sys.executable, "-P", "-m", "pip", "--python=", "config", "list"]
    command += ["--log", os.devnull, "-vvv"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    values = dict(re.findall(r"^(\S+?)=(['\"].*)$", process.stdout, re.MULTILINE))
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # in increasing precedence
        for key, value in values.items()
        if key.startswith(section)
    }


def _translate_pip_settings(settings: Mapping[str, str]) -> dict[str, str]:
    variables = {}
    for key, variable in _VARIABLE_BY_PIP_KEY.items():
        values = settings.get(key, "").split()
        if key in ("extra-index-url", "find-links"):
            values = list(filter(_is_available, values))
        if values:
            variables[variable] = ("," if key == "find-links" else " ").join(values)
    if "UV_EXTRA_INDEX_URL" in variables.keys() - os.environ.keys():
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip merges its indexes
    return variables


def _is_available(location: str) -> bool:
    """pip ignores a local directory that does not exist, and uv fails on one."""
    parts = urlsplit(location)
    return parts.scheme not in ("", "file") or Path(parts.path).exists()


def _read_certificates(pip_settings: Mapping[str, str]) -> bytes:
    """Return pip's `cert` with the system's bundle, because pip trusts both."""
    if not (bundle := pip_settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")):
        return b""
    paths = [Path(bundle).expanduser(), Path(ssl.get_default_verify_paths().cafile or "")]
    return b"\n".join(path.read_bytes() for path in paths if path.is_file())


def _iter_uv_config_paths() -> Iterator[Path]:
    """Yield the files that uv would read: the project's, the user's and the system's."""
    if path := os.environ.get("UV_CONFIG_FILE"):
        yield Path(path).expanduser().absolute()
        return
    if _is_true(os.environ.get("UV_NO_CONFIG")):
        return
    command = [uv.find_uv_bin(), "--no-cache", "workspace", "dir"]
    workspace = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    root = Path(workspace.rstrip("\n")).absolute()  # the working directory, outside a workspace
    names = ("uv.toml", "pyproject.toml")
    user_directory = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    system_directories = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    if _is_true(os.environ.get("UV_NO_SYSTEM_CONFIG")):
        system_directories = []
    for candidates in (
        [directory / name for directory in (root, *root.parents) for name in names],
        [Path(user_directory, "uv", "uv.toml")],
        [Path(directory, "uv", "uv.toml") for directory in system_directories],
    ):
        if found := next((p for p in candidates if p.is_file() and _read_uv_table(p)), None):
            yield found


def _read_uv_table(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read uv's settings in {path}: {error}") from None
    return dict(table.get("tool", {}).get("uv", {})) if path.name == "pyproject.toml" else table


def _select_client_settings(table: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    selected = {
        key: _resolve_locations(key, value, directory)
        for key, value in table.items()
        if _CLIENT_SETTING.fullmatch(key)
    }
    if isinstance(table.get("pip"), dict):
        selected["pip"] = _select_client_settings(table["pip"], directory)
    return selected


def _resolve_locations(key: str, value: Any, directory: Path) -> Any:
    """Make the relative paths in `value` absolute, from the `directory` of their file."""
    if isinstance(value, list):
        return [_resolve_locations(key, item, directory) for item in value]
    if isinstance(value, dict):
        return {name: _resolve_locations(name, item, directory) for name, item in value.items()}
    is_path = key in _LOCATION_KEYS and isinstance(value, str) and not urlsplit(value).scheme
    return str(directory / Path(value).expanduser()) if is_path else value


def _merge_tables(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Merge as uv does: arrays are concatenated, and a scalar in `first` takes precedence."""
    merged = {**second, **first}
    for key in first.keys() & second.keys():
        if isinstance(first[key], list) and isinstance(second[key], list):
            merged[key] = first[key] + second[key]
        elif isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = _merge_tables(first[key], second[key])
    return merged


def _format_toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml, value))}]"
    if isinstance(value, dict):
        items = (f"{_format_toml(key)} = {_format_toml(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    return json.dumps(value, ensure_ascii=False, default=str)
