"""The command on computers that lack something: a package, a library of the system's, or /dev/stdout."""

import subprocess
import sys

import pytest

import ncc
from ncc.cli.failures import exit_status_of
from tests.folders import ROOT

CLASSIFIER = ROOT / "examples" / "classifier.pb"


def run_after(prelude, *words, folder):
    script = f"import sys\n{prelude}\nfrom ncc.cli import main\nsys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, cwd=folder, check=False)


@pytest.mark.parametrize(
    ("module", "words", "package"),
    [("google", ["compile", CLASSIFIER], "protobuf"), ("usb", ["devices"], "pyusb")],
)
def test_a_missing_package_is_named(module, words, package, tmp_path):
    done = run_after(f"sys.modules[{module!r}] = None", *words, folder=tmp_path)

    assert done.returncode == 1
    assert f"pip install {package}".encode() in done.stderr and b"bug" not in done.stderr


def test_a_numpy_without_openblas_is_no_bug_of_ours(capsys):
    def import_numpy():
        cause = ImportError("libopenblas.so.0: cannot open shared object file", name="_multiarray_umath")
        raise ImportError("IMPORTANT: PLEASE READ THIS\nand a page more") from cause

    assert exit_status_of(import_numpy) == 1
    assert "libopenblas.so.0: cannot open shared object file\n  fix: sudo apt install" in capsys.readouterr().err


def test_a_dash_is_standard_output_where_no_file_stands_for_it(tmp_path):
    prelude = "import pathlib, ncc.runtime.files as files; files.STANDARD_OUTPUT = pathlib.Path('no-dev/stdout')"
    done = run_after(prelude, "compile", CLASSIFIER, "-o", "-", folder=tmp_path)

    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (0, bytes(ncc.compile(CLASSIFIER)), [])
