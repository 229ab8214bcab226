"""Install OpenVINO 2021.4.2, whose newest wheel is for Python 3.9, in an environment of its own."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

REQUIREMENT = "openvino==2021.4.2"
_LIBPYTHON = "libpython3.9.so.1.0"
_STEP_TIMEOUT_S = 900


class OracleUnavailableError(Exception):
    """The oracle cannot be had on this machine. The message says why."""


def default_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NCC_VENDOR_VENV") or cache / "ncc-vendor")


def python_of(folder: Path) -> Path:
    return folder / "bin" / "python"


def libraries_of(folder: Path) -> Path:
    return folder / "lib" / "python3.9" / "site-packages" / "openvino" / "libs"


def prepare(folder: Path) -> None:
    """Make `folder` a working environment. Several processes may call this at once."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise OracleUnavailableError("Intel's compiler is run on Linux x86-64 only")
    if not _is_ready(folder):
        try:
            _install_once(folder)
        except OSError as error:
            raise OracleUnavailableError(f"cannot set up {folder}: {error}") from error
    plugin = libraries_of(folder) / "libmyriadPlugin.so"
    probe = "import ctypes, sys, openvino.inference_engine; ctypes.CDLL(sys.argv[1])"
    _run(
        "load Intel's Myriad plugin, which needs libusb-1.0 and libpython", python_of(folder), "-I", "-c", probe, plugin
    )


def _is_ready(folder: Path) -> bool:
    return (folder / "ready").exists() and python_of(folder).exists()


def _install_once(folder: Path) -> None:
    import fcntl  # not on Windows, where the tests must still import this module to skip

    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_ready(folder):
            return
        base = _find_python39(folder.with_name(f"{folder.name}-python"))
        for link in (folder / "bin").glob("python*"):
            if link.is_symlink() and not link.exists():  # venv keeps a link whose interpreter has gone
                link.unlink()
        _run("create the environment", base, "-m", "venv", folder)
        _run(f"install {REQUIREMENT}", python_of(folder), "-I", "-m", "pip", "install", "--quiet", REQUIREMENT)
        _link_libpython(folder)
        (folder / "ready").touch()


def _link_libpython(folder: Path) -> None:
    """The bindings ask for the shared libpython, which a statically linked interpreter has not loaded."""
    link = libraries_of(folder) / _LIBPYTHON
    library = python_of(folder).resolve().parents[1] / "lib" / _LIBPYTHON
    link.unlink(missing_ok=True)
    if library.exists():
        link.symlink_to(library)


def _find_python39(download_folder: Path) -> Path:
    failures = []
    for candidate in _python39_candidates(download_folder):
        try:
            _run(f"use {candidate}", candidate, "-c", "import sys, ensurepip; assert sys.version_info[:2] == (3, 9)")
        except OracleUnavailableError as error:
            failures.append(str(error))
        else:
            return candidate
    raise OracleUnavailableError("\n".join(["no Python 3.9: put one on PATH, or install uv or micromamba", *failures]))


def _python39_candidates(download_folder: Path) -> Iterator[Path]:
    """Interpreters that are installed already, then ones that an installed tool can fetch."""
    if on_path := shutil.which("python3.9"):
        yield Path(on_path)
    yield from sorted(Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv").glob("versions/3.9*/bin/python"))
    fetchers = {
        "uv": ["venv", "--quiet", "--python", "3.9"],
        "micromamba": ["create", "--yes", "--quiet", "--channel", "conda-forge", "python=3.9", "--prefix"],
    }
    for name, arguments in fetchers.items():
        target = download_folder / name
        if not python_of(target).exists() and (program := shutil.which(name)):
            try:
                _run(f"fetch Python 3.9 with {name}", program, *arguments, target)
            except OracleUnavailableError as error:
                print(error, file=sys.stderr)
        if python_of(target).exists():
            yield python_of(target)


def _run(purpose: str, *command: str | Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_STEP_TIMEOUT_S, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OracleUnavailableError(f"cannot {purpose}: {error}") from error
    if done.returncode:
        raise OracleUnavailableError(f"cannot {purpose}: {done.stderr.strip()[-500:]}")
