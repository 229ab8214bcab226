"""NN Archives and superblobs: ours as DepthAI reads them, and other people's as ncc does."""

import io
import json
import lzma
import random
import tarfile

import numpy as np
import pytest

import ncc
from ncc import pipeline
from ncc.runtime import Device, archive
from tests.folders import ROOT
from tests.ncc.depthai.parser import depthai

CAMERAS = ROOT / "tests" / "cases" / "cameras"
MODEL, PICTURE = CAMERAS / "classifier.onnx", CAMERAS / "classifier.png"


@pytest.fixture(scope="module")
def plain():
    return ncc.compile(MODEL, target="oak", mean=127.5, scale=127.5, swap_rb=True)


def packed(members, compression="xz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=f"w:{compression}") as tar:
        for name, data in members.items():
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def config(path="net.blob", heads=(), frames=None):
    picture = {"name": "images", "input_type": "image", "preprocessing": {"dai_type": frames, "mean": None}}
    return {"model": {"metadata": {"name": "net", "path": path}, "inputs": [picture], "heads": list(heads)}}


def head(parser="ClassificationParser", output="probabilities", **metadata):
    return {"name": None, "parser": parser, "outputs": [output], "metadata": metadata}


def test_depthai_gets_exactly_the_blob_for_each_count_of_shaves(tmp_path, monkeypatch):
    optimize, calls = pipeline.optimize, []
    monkeypatch.setattr(pipeline, "optimize", lambda *given: calls.append(1) or optimize(*given))
    ncc.export(CAMERAS / "detect.onnx", tmp_path / "m.superblob", head="auto")
    superblob = depthai().OpenVINO.SuperBlob(str(tmp_path / "m.superblob"))

    assert len(calls) == 1
    for shaves in range(1, 17):
        blob = ncc.compile(CAMERAS / "detect.onnx", target="oak", head="auto", shaves=shaves)
        assert bytes(superblob.getBlobWithNumShaves(shaves).data) == bytes(blob)
        assert ncc.estimate(tmp_path / "m.superblob", shaves=shaves).ddr.blob_bytes == len(blob)


@pytest.mark.parametrize("ending", [".tar.xz", ".tar.gz", ".tar"])
def test_an_archive_is_the_same_each_time(ending, tmp_path):
    first, second = tmp_path / f"a{ending}", tmp_path / f"b{ending}"
    for path in (first, second):
        ncc.export(MODEL, path, shaves=5)

    assert first.read_bytes() == second.read_bytes()
    assert depthai().NNArchive(str(first)).getBlob().numShaves == 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o m.tar.xz --target ncs2", "for OAK cameras"),
        ("-o m.superblob --shaves 4", "every count of SHAVEs"),
        ("-o m.tgz", "end the name in .tar.xz"),
        ("-o m.tar.xz --head none --labels a.txt", "--head none"),
    ],
)
def test_a_contradiction_is_refused_and_the_old_file_stays(words, message, run, tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    (old := tmp_path / words.split()[1]).write_bytes(b"old")

    outcome = run("compile", MODEL, *words.split())

    assert (outcome.status, old.read_bytes()) == (2, b"old")
    assert message in outcome.err


@pytest.mark.parametrize("compression", ["xz", "gz", ""])
@pytest.mark.parametrize(("frames", "best"), [(None, "c"), ("BGR888p", "c"), ("RGB888p", "not c")])
def test_the_config_of_anybodys_archive_names_the_classes_and_the_colours(plain, compression, frames, best):
    members = {"net.blob": bytes(plain), "config.json": config(heads=[head(classes=list("abcde"))], frames=frames)}

    with Device.open("sim") as device:
        found = device.load(packed(members, compression)).predict(PICTURE).classes[0]

    assert (found.name == "c" and abs(found.score - 0.7) < 0.03) == (best == "c")


def test_an_archive_with_another_parser_still_runs(plain, run, tmp_path):
    members = {"config.json": config(heads=[head("ImageOutputParser")]), "../net.blob": b"", "net.blob": bytes(plain)}
    (tmp_path / "m.tar.xz").write_bytes(packed(members))

    outcomes = [run("inspect", "m.tar.xz"), run("estimate", "m.tar.xz"), run("run", "m.tar.xz", "--device", "sim")]

    assert [each.status for each in outcomes] == [0, 0, 0]
    assert "probabilities" in outcomes[2].out
    assert [path.name for path in tmp_path.iterdir()] == ["m.tar.xz"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"model.onnx": b"x"}, "no config.json"),
        ({"config.json": b"{"}, "config.json is damaged"),
        ({"config.json": [1]}, "config.json is damaged"),
        ({"config.json": config(heads=[head(classes=[1])])}, "'classes' holds a value of the wrong kind"),
        ({"config.json": config(heads=[head("YOLO", strides=[10**400])])}, "'strides' holds"),
        ({"config.json": config(heads=[head("YOLO", strides=[0])])}, "'strides' holds"),
        (
            {"config.json": config(heads=[head("YOLO", anchors=[[[1, 2]], [[3, 4], [5, 6]]])]), "net.blob": None},
            "does not suit its outputs",
        ),
        ({"config.json": config("gone.blob")}, "lacks 'gone.blob'"),
        ({"config.json": config("net.dlc"), "net.dlc": b""}, "not compiled for a Myriad X"),
        ({"config.json": config(heads=[head("YOLO", "x_yolo")]), "net.blob": None}, "does not suit its outputs"),
        ({str(number): b"" for number in range(300)}, "256 members"),
    ],
    ids=range(11),
)
def test_a_wrong_archive_says_what_is_wrong(plain, members, message, run, tmp_path):
    members = {name: bytes(plain) if data is None else data for name, data in members.items()}
    (tmp_path / "m.tar.xz").write_bytes(packed(members))

    outcome = run("run", "m.tar.xz", "--device", "sim")

    assert outcome.status == 1
    assert message in outcome.err


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE])
def test_an_archive_past_the_limit_is_refused(kind, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**21)
    entry = tarfile.TarInfo("large")
    entry.size, entry.type = 2**22, kind

    with Device.open("sim") as device, pytest.raises(ncc.BlobError, match="unpacks to more than the limit"):
        device.load(lzma.compress(entry.tobuf() + bytes(2**22), preset=0))


@pytest.mark.parametrize("name", ["m.tar.xz", "m.tar", "m.superblob"])
def test_damage_gives_a_result_or_a_clean_error(name, run, tmp_path):
    ncc.export(MODEL, tmp_path / name)
    whole, chance = (tmp_path / name).read_bytes(), random.Random(name)
    statuses = set()
    for trial in range(40):
        data = np.frombuffer(whole, np.uint8).copy()
        data[chance.randrange(chance.choice([140, 2000, len(data)]))] ^= 1 << chance.randrange(8)
        (tmp_path / name).write_bytes(data[: chance.randrange(len(data)) if trial % 4 == 0 else None])
        statuses.add(run("estimate", name, "--shaves", chance.randint(1, 16)).status)

    assert 1 in statuses
    assert statuses <= {0, 1, 2, 3}


@pytest.mark.parametrize("shaves", [[], ["--shaves", "4"]])
def test_an_archive_is_profiled_under_the_layers_of_its_model(run, shaves):
    model = MODEL.with_name("detect.onnx")
    assert run("compile", model, "-o", "m.tar", *shaves).status == 0

    bare, named = (
        run("profile", "m.tar", "--device", "sim", "--json", *shaves, *more) for more in ([], ["--model", model])
    )

    assert [stage["layer"] for stage in json.loads(bare.out)["stages"]] == [None] * len(json.loads(named.out)["stages"])
    assert all(stage["layer"] for stage in json.loads(named.out)["stages"])


def test_a_benchmark_takes_the_chosen_blob_of_a_superblob(run, monkeypatch):
    loaded, load = [], Device.load
    monkeypatch.setattr(Device, "load", lambda device, blob, **more: loaded.append(blob) or load(device, blob, **more))
    assert run("compile", MODEL, "-o", "m.superblob").status == 0

    assert run("benchmark", "m.superblob", "--device", "sim", "--count", 1, "--shaves", 4).status == 0

    assert loaded == [bytes(ncc.compile(MODEL, target="oak", shaves=4))]
