"""The first-generation stick, from its firmware's download to a result. The archive and the server are our own."""

import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ncc.backends.myriad.format import FORMAT_5, MYRIAD_2
from ncc.cli import legacy, main
from ncc.runtime import Device
from ncc.runtime import mvncapi as mvnc
from ncc.runtime.errors import FirmwareError, RefusedError
from ncc.runtime.usb import firmware, firmware_archive
from ncc.runtime.usb.firmware import cache_folder, find_firmware
from ncc.runtime.virtual import VirtualStick
from tests.onnx_reference import run_onnxruntime
from tests.runtime.blobs import assert_relu_of_frames, frame, relu_blob
from tests.runtime.simulator.sketch import Sketch
from tests.runtime.standin import attach, commands, fake_firmware

IMAGE = b"MA2x" + fake_firmware()  # it has places for both patches, and must get neither
IMAGE_PATH = "runtime/deployment_tools/inference_engine/lib/armv7l/usb-ma2450.mvcmd"
INSTALL = ["firmware", "install", "--target", "ncs"]


def archive_of(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


ARCHIVE = archive_of(
    {
        "runtime/lib/libinference_engine.so": bytes(50_000),
        IMAGE_PATH.replace("ma2450", "ma2x8x"): b"the other chip's",
        IMAGE_PATH: IMAGE,
        "runtime/licensing/EULA.txt": b"terms",
    }
)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, missing_bytes = self.server.reply
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + missing_bytes))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(host, monkeypatch, tmp_path):
    """Every test of this file downloads from a server on the loopback, and takes our image for the known one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(firmware._MYRIAD_2_RELEASES, hashlib.sha256(IMAGE).hexdigest(), "2020.3.2")
    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply = 200, ARCHIVE, 0
        monkeypatch.setattr(firmware_archive, "ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}/runtime.tgz")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def cached():
    return {path.name: path.read_bytes() for path in cache_folder().iterdir()}


def test_install_keeps_the_image_and_its_licence_and_nothing_else(capsys):
    with pytest.raises(FirmwareError, match="fix: run `ncc firmware install --target ncs`"):
        find_firmware(MYRIAD_2)

    assert main(INSTALL) == 0

    assert Path(capsys.readouterr().out.split()[-1]).read_text() == "terms"
    assert cached() == {"usb-ma2450.mvcmd": IMAGE, "EULA-ma2450.txt": b"terms"}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((404, b"", 0), "404"),
        ((200, ARCHIVE[:200], len(ARCHIVE) - 200), "too soon"),
        ((200, ARCHIVE[:-2000], 0), "is damaged"),
        ((200, b"<html>Not here</html>", 0), "not an archive"),
        ((200, archive_of({"readme": b""}), 0), "holds no usb-ma2450.mvcmd"),
        ((200, archive_of({IMAGE_PATH: b"x", "EULA.txt": b"other"}), 0), hashlib.sha256(b"x").hexdigest()),
    ],
    ids=["missing", "cut off", "damaged", "a page", "no image", "another image"],
)
def test_a_bad_download_leaves_the_cache_as_it_was(server, capsys, reply, said):
    main(INSTALL)
    before, server.reply = cached(), reply

    assert main(INSTALL) == 1
    assert said in capsys.readouterr().err
    assert cached() == before


def test_an_endless_download_and_a_huge_archive_are_refused(monkeypatch, capsys):
    for limit, said in (("_MAX_UNPACKED_BYTES", "far larger"), ("_MAX_DOWNLOAD_BYTES", "--from FILE")):
        monkeypatch.setattr(firmware_archive, limit, 1000)
        assert main(INSTALL) == 1
        assert said in capsys.readouterr().err
    assert not cache_folder().exists()


@pytest.mark.parametrize("flags", [[], ["--target", "ncs"]])
@pytest.mark.parametrize("name", ["runtime.tgz", "image", "windows.zip"])
def test_from_takes_an_archive_or_the_image_under_any_name(flags, name):
    Path("runtime.tgz").write_bytes(ARCHIVE)
    Path("image").write_bytes(IMAGE)
    with zipfile.ZipFile("windows.zip", "w") as archive:
        archive.writestr(IMAGE_PATH, IMAGE)

    assert main(["firmware", "install", "--target", "ncs2", "--from", name]) == 1
    assert main(["firmware", "install", *flags, "--from", name]) == 0
    assert (find_firmware(MYRIAD_2).image, find_firmware(MYRIAD_2).release) == (IMAGE, "2020.3.2")


def test_an_ncsdk_1_script_runs_from_the_install_to_a_result(monkeypatch):
    sketch = Sketch("first stick")
    model = sketch.model(sketch.op("GlobalAveragePool", sketch.conv(sketch.input([1, 3, 9, 12]), 3, 10)))
    Path("model.onnx").write_bytes(model)
    (picture,), (expected,) = sketch.feeds.values(), run_onnxruntime(model, sketch.feeds).values()
    stick = VirtualStick(myriad_x=False)

    assert main(INSTALL) == legacy.compile_main(["model.onnx", "-s", "12", "--target", "ncs"]) == 0
    with attach(stick):
        monkeypatch.delenv("NCC_FIRMWARE")
        device = mvnc.Device(mvnc.EnumerateDevices()[0])
        device.OpenDevice()
        graph = device.AllocateGraph(Path("graph").read_bytes())
        graph.LoadTensor(picture[0].transpose(1, 2, 0).astype(np.float16), "tag")
        output, tag = graph.GetResult()
        graph.DeallocateGraph()
        device.CloseDevice()
        sent = commands(stick)
        assert legacy.check_main(["model.onnx", "--target", "ncs", "--device", "1.5-ma2450"]) == 0
        assert legacy.profile_main(["model.onnx", "--target", "ncs", "--device", "1.5-ma2450"]) == 0

    np.testing.assert_allclose(output, expected.ravel(), atol=0.005 * np.abs(expected).max())
    assert (tag, stick.record.images[0].sha256) == ("tag", hashlib.sha256(IMAGE).hexdigest())
    assert sent[sent.index("SET_POWER_CONFIG 0") + 1] == "ENABLE_ASYNC_DMA 1"
    assert "BUFFER_ALLOCATE id=0 stream=FIFO0 elements=4 read=0 write=1" in sent


def test_an_image_of_unknown_release_is_not_sent_the_command_of_2020_3_2():
    stick = VirtualStick(myriad_x=False)
    with attach(stick), Device.open() as device:
        network = device.load(relu_blob(shaves=12, slices=12, format=FORMAT_5))
        assert (device.name, device.chip, network.streams) == ("1.5-ma2450", "Myriad 2", 1)
        assert_relu_of_frames(network.stream(map(frame, range(6))), 6)

    assert "ENABLE_ASYNC_DMA 1" not in commands(stick)


@pytest.mark.parametrize(
    ("myriad_x", "blob", "target"), [(False, relu_blob(), "ncs"), (True, relu_blob(format=FORMAT_5), "ncs2")]
)
def test_a_blob_of_the_other_format_is_never_sent_and_the_error_names_the_target(myriad_x, blob, target):
    stick = VirtualStick(myriad_x=myriad_x)
    with attach(stick), Device.open() as device, pytest.raises(RefusedError, match=f"--target {target}$"):
        device.load(blob)

    assert not stick.record.phases["VERIFY"]


def test_an_image_that_release_0_1_cached_boots_and_is_left_to_judge_format_6(monkeypatch):
    cache_folder().mkdir(parents=True)
    (cache_folder() / "usb-ma2450.mvcmd").write_bytes(IMAGE + b"of another release")
    stick = VirtualStick(myriad_x=False)
    with attach(stick):
        monkeypatch.delenv("NCC_FIRMWARE")
        with Device.open() as device, pytest.raises(RefusedError, match=r"--target ncs$"):
            device.load(relu_blob())

    assert stick.record.phases["VERIFY"] == 1
