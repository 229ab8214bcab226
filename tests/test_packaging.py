"""An editable install finds files that a wheel may lack, so these tests build and install the real thing."""

import configparser
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import ncc
from tests.folders import ROOT

FOLDERS = ("ncc", "compiler", "passes", "backends", "runtime")
CLASSIFIER = ROOT / "examples" / "classifier.pb"


def package_files():
    """Return each source file's path in the installed package."""
    return {
        (Path("ncc" if folder != "ncc" else "") / path.relative_to(ROOT)).as_posix()
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_every_subpackage_is_listed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")

    found = {name.rpartition("/")[0].replace("/", ".") for name in package_files() if name.endswith(".py")}

    assert set(config["options"]["packages"].split()) == found


def call(*words, **settings):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*words):
    """The build tools and the dependencies are this environment's, so nothing is fetched."""
    call(
        sys.executable,
        "-m",
        "pip",
        "--disable-pip-version-check",
        *words,
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what the package is built from, since a build leaves files behind."""
    for tool in ("pip", "setuptools"):
        if not find_spec(tool):
            pytest.skip(f"needs {tool}")
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def assert_installed_copy_compiles(requirement, folder):
    site = folder / "site"
    pip("install", "--no-compile", "--target", site, requirement)
    # -S leaves out the hooks of the editable install, so only the new copy can be imported.
    libraries = os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    settings = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": libraries}}

    call(sys.executable, "-S", site / "bin" / "ncc", "compile", CLASSIFIER, **settings)
    call(sys.executable, "-S", "-m", "ncc", "estimate", "classifier.blob", "--html", "report.html", **settings)

    assert (folder / "classifier.blob").read_bytes() == bytes(ncc.compile(CLASSIFIER))
    assert "<table" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_wheel_holds_every_file_and_compiles_the_example(source, tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("ncc_myriad-*.whl")

    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == package_files()
    assert_installed_copy_compiles(wheel, tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_install_from_git_compiles_the_example(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for words in (("init",), ("add", "."), (*author, "commit", "--message", "Add the source")):
        call("git", *words, cwd=source, env=environment)

    assert_installed_copy_compiles(f"git+{source.as_uri()}", tmp_path)
