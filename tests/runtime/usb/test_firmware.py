"""Finding, patching and installing the firmware."""

import hashlib
import subprocess
import zipfile
from pathlib import Path

import pytest

from ncc.backends.myriad.format import MYRIAD_2, MYRIAD_X
from ncc.cli import main
from ncc.runtime.errors import FirmwareError
from ncc.runtime.usb import firmware, firmware_install
from ncc.runtime.usb.firmware import Firmware, cache_folder, find_firmware
from tests.runtime.standin import DDR_MARKERS, fake_firmware

IMAGE = fake_firmware()


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A wheel whose image counts as a known release."""
    monkeypatch.setitem(firmware._RELEASES, hashlib.sha256(IMAGE).hexdigest(), "test")
    with zipfile.ZipFile(tmp_path / "openvino.whl", "w") as archive:
        archive.writestr("openvino/libs/usb-ma2x8x.mvcmd", IMAGE)
        archive.writestr("openvino.dist-info/EULA.txt", "terms")
    return tmp_path / "openvino.whl"


def fake_pip(monkeypatch, wheel, status=0):
    def run(command, **_):
        assert command[1:4] == ["-m", "pip", "download"]
        assert {"openvino==2021.4.2", "--no-deps", "--only-binary=:all:"} < set(command)
        if not status:
            Path(command[-1], wheel.name).write_bytes(wheel.read_bytes())
        return subprocess.CompletedProcess(command, status, "", "WARNING: retrying\nERROR: no network\n")

    monkeypatch.setattr(subprocess, "run", run)


def test_intels_image_is_patched_where_its_host_patches_it(vendor):
    image = (vendor.libraries / "usb-ma2x8x.mvcmd").read_bytes()
    found = Firmware(MYRIAD_X, Path(), image)
    ddr, watchdog = bytes.fromhex("98000c207000"), bytes.fromhex("980000208001")

    assert (found.release, found.dialect.name) == ("2021.4.2", "B")
    assert found.patched() == image[:124_804] + ddr + image[124_804:-8] + watchdog + image[-8:]


def test_an_image_with_no_place_for_a_patch_is_left_alone():
    assert Firmware(MYRIAD_X, Path(), b"image").patched() == b"image"
    assert Firmware(MYRIAD_2, Path(), IMAGE).patched() == IMAGE


def test_a_known_release_goes_by_its_hash_whatever_markers_it_holds(monkeypatch):
    image = fake_firmware("A") + bytes.fromhex(DDR_MARKERS["B"])
    monkeypatch.setitem(firmware._RELEASES, hashlib.sha256(image).hexdigest(), "2021.4.1")
    found = Firmware(MYRIAD_X, Path(), image)

    assert found.dialect.name == "A"
    assert bytes.fromhex("98000c207000" + DDR_MARKERS["A"]) in found.patched()


def test_install_fetches_checks_and_points_to_the_licence(wheel, monkeypatch, capsys):
    fake_pip(monkeypatch, wheel)
    assert main(["firmware", "install"]) == 1
    assert "the wheel that pip fetched has the hash" in capsys.readouterr().err
    assert not cache_folder().exists()

    monkeypatch.setattr(firmware_install, "_WHEEL_SHA256", hashlib.sha256(wheel.read_bytes()).hexdigest())
    assert main(["firmware", "install"]) == 0
    assert Path(capsys.readouterr().out.split()[-1]).read_text() == "terms"
    assert find_firmware(MYRIAD_X).image == IMAGE


def test_a_failure_of_pip_says_how_to_do_without(wheel, monkeypatch, capsys):
    fake_pip(monkeypatch, wheel, status=1)

    assert main(["firmware", "install"]) == 1
    error = capsys.readouterr().err
    assert "ERROR: no network" in error and "--from WHEEL" in error


def test_install_takes_a_wheel_or_an_image_and_keeps_it_when_given_rubbish(wheel, tmp_path, capsys):
    for name, content in {"image": IMAGE, "other": IMAGE + b"!", "cut": wheel.read_bytes()[:-9], "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    zipfile.ZipFile(tmp_path / "bare.whl", "w").close()

    for name in (wheel.name, "image", "other", "cut", "empty", "bare.whl", "missing"):
        status = main(["firmware", "install", "--from", str(tmp_path / name)])
        assert (status, name in capsys.readouterr().err) == ((0, False) if name in (wheel.name, "image") else (1, True))
        assert find_firmware(MYRIAD_X).image == IMAGE


def test_a_damaged_cache_is_noticed_and_the_override_is_not_checked(wheel, monkeypatch):
    with pytest.raises(FirmwareError, match="not installed\n  fix: run `ncc firmware install`"):
        find_firmware(MYRIAD_X)
    path = firmware_install.install_from_file(wheel).firmware.path
    path.write_bytes(IMAGE[:-1])
    with pytest.raises(FirmwareError, match="damaged"):
        find_firmware(MYRIAD_X)

    monkeypatch.setenv("NCC_FIRMWARE", str(path))
    assert find_firmware(MYRIAD_X).image == IMAGE[:-1]


@pytest.mark.parametrize(
    ("has_venv", "programs", "expected"),
    [(True, [], "pip-environment"), (False, ["pip3", "uv"], "/bin/pip3 download"), (False, ["uv"], "uv tool run pip")],
)
def test_install_in_an_environment_without_pip(has_venv, programs, expected, wheel, monkeypatch):
    def run(command, **_):
        if command[1:3] == ["-m", "venv"]:
            return subprocess.CompletedProcess(command, 0 if has_venv else 1, "", "")
        assert expected in " ".join(command)
        Path(command[-1], wheel.name).write_bytes(wheel.read_bytes())
        return subprocess.CompletedProcess(command, 0, "", "")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr("shutil.which", lambda name: f"/bin/{name}" if name in programs else None)
    monkeypatch.setattr(firmware_install, "find_spec", lambda name: None)
    monkeypatch.setattr(firmware_install, "_WHEEL_SHA256", hashlib.sha256(wheel.read_bytes()).hexdigest())

    assert firmware_install.install_from_index().firmware.image == IMAGE
