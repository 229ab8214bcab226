"""From a YOLO export to boxes, judged by DepthAI's parser and by `ncc run`. cameras/README.md describes the cases."""

import json
import re
import tarfile

import numpy as np
import pytest
from PIL import Image

from ncc.cli import main
from ncc.runtime import Device, prepare_picture
from tests.folders import ROOT
from tests.ncc.depthai.parser import depthai, parse

FOLDER = ROOT / "tests" / "cases" / "cameras"
CASES = {case["name"]: case for case in json.loads((FOLDER / "cases.json").read_text())}


def cases(*expected):
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["expect"] in expected])


def compile_words(name, output):
    case = CASES[name]
    args = [str(FOLDER / word) if word.endswith(".txt") else word for word in case["args"]]
    return [str(FOLDER / case["file"]), *args, "--target", "oak", *(["-o", str(output)] if output else [])]


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")

    def archive(name):
        if not (path := folder / f"{name}.tar.xz").exists():
            assert main(["compile", *compile_words(name, path)]) == 0
        return path

    return archive


def run_json(capsys, *words):
    capsys.readouterr()
    assert main(["run", *map(str, words), "--device", "sim", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_same_detections(found, expected, zoom=1):
    slack = 1 if zoom == 1 else 1.5
    assert len(found) == len(expected)
    for got, wanted in zip(sorted(found, key=lambda each: -each["score"]), expected):
        assert (got["label"], got["name"]) == (wanted["label"], wanted["name"])
        assert got["score"] == pytest.approx(wanted["score"], abs=0.03 * slack)
        np.testing.assert_allclose(np.divide(got["box"], zoom), wanted["box"], atol=slack)
        assert len(got.get("keypoints", ())) == len(wanted.get("keypoints", ()))
        for (x, y, seen), point in zip(got.get("keypoints", ()), wanted.get("keypoints", ())):
            np.testing.assert_allclose([x / zoom, y / zoom], point[:2], atol=slack)
            assert seen == pytest.approx(point[2], abs=0.03 * slack)


def assert_same_mask(found, case):
    expected = np.asarray(Image.open(FOLDER / case["mask"]))
    for index in range(len(case["detections"])):
        ours, theirs = found == index, expected == index
        assert (ours & theirs).sum() >= 0.85 * (ours | theirs).sum()


@cases("detections", "classes")
def test_the_archive_asks_for_bgr_bytes_and_has_the_expected_outputs(name, archives):
    case = CASES[name]
    with tarfile.open(archives(name)) as tar:
        model = json.load(tar.extractfile("config.json"))["model"]
    (picture,), (head,) = model["inputs"], model["heads"]

    assert (picture["dtype"], picture["layout"], picture["preprocessing"]) == ("uint8", "NCHW", {"dai_type": "BGR888p"})
    assert model["metadata"]["path"].endswith(".superblob")
    assert head["parser"] == ("YOLO" if case["expect"] == "detections" else "ClassificationParser")
    assert (head["metadata"]["classes"], head["metadata"]["n_classes"]) == (case["classes"], len(case["classes"]))
    assert len(model["outputs"]) == len(case["outputs"])
    for pattern, shape in case["outputs"].items():
        assert [port["shape"] for port in model["outputs"] if re.fullmatch(pattern, port["name"])] == [shape]
    assert depthai().NNArchive(str(archives(name))).getInputSize() == Image.open(FOLDER / case["picture"]).size


@cases("detections")
def test_depthai_finds_the_models_detections(name, archives):
    case = CASES[name]
    frame = np.asarray(Image.open(FOLDER / case["picture"]))[..., ::-1].transpose(2, 0, 1)
    with Device.open("sim") as device:
        outputs = device.load(archives(name)).infer(frame)

    found, mask = parse(archives(name), outputs)

    assert_same_detections(found, case["detections"])
    if "mask" in case:
        assert_same_mask(mask, case)


@cases("detections")
def test_run_gives_them_in_the_pictures_own_pixels(name, archives, tmp_path, capsys):
    case = CASES[name]
    picture = FOLDER / case["picture"]
    with Image.open(picture) as image:
        image.resize((2 * image.width, 2 * image.height), Image.Resampling.NEAREST).save(tmp_path / "large.png")

    from_archive = run_json(capsys, archives(name), "--input", picture)
    enlarged = run_json(capsys, archives(name), "--input", tmp_path / "large.png")
    from_model = run_json(capsys, *compile_words(name, None), "--head", "auto", "--input", picture)

    assert_same_detections(from_archive["detections"], case["detections"])
    assert_same_detections(enlarged["detections"], case["detections"], zoom=2)
    assert_same_detections(from_model["detections"], case["detections"])
    if "mask" in case:
        values, lengths = np.transpose(from_archive["mask"])
        assert_same_mask(np.repeat(values, lengths).reshape(from_archive["height"], from_archive["width"]), case)


@cases("detections")
def test_run_outlines_each_box(name, archives, tmp_path):
    case, drawing = CASES[name], tmp_path / "out.png"
    picture = FOLDER / case["picture"]

    assert main(["run", str(archives(name)), "--device", "sim", "--input", str(picture), "-o", str(drawing)]) == 0

    changed = (np.asarray(Image.open(drawing)) != np.asarray(Image.open(picture))).any(2)
    for left, top, right, bottom in (np.rint(each["box"]).astype(int) for each in case["detections"]):
        for edge in (changed[top - 1 : top + 2, left:right], changed[bottom - 1 : bottom + 2, left:right]):
            assert edge.any(0).all()
    assert changed.mean() < 0.75


def test_a_letterbox_is_taken_off_the_boxes_and_the_mask(archives):
    case = CASES["segment"]
    strip = np.asarray(Image.open(FOLDER / case["picture"]))[2:-2]
    with Device.open("sim") as device:
        network = device.load(archives("segment"))
        results = network.predict(strip)

    assert prepare_picture(network, strip).offset == (0, 2)
    boxes = np.subtract([each["box"] for each in case["detections"]], [0, 2, 0, 2])
    np.testing.assert_allclose([each.box for each in results.detections], boxes, atol=1.5)
    assert_same_mask(np.pad(results.mask, ((2, 2), (0, 0)), constant_values=-1), case)


@cases("classes")
def test_run_names_the_classes(name, archives, capsys):
    case = CASES[name]
    for source in ([archives(name)], compile_words(name, None)):
        found = run_json(capsys, *source, "--input", FOLDER / case["picture"])["classes"]

        assert [each["label"] for each in found] == np.argsort(case["scores"])[::-1].tolist()
        assert [each["name"] for each in found] == [case["classes"][each["label"]] for each in found]
        np.testing.assert_allclose([each["score"] for each in found], sorted(case["scores"])[::-1], atol=0.03)


@cases("error")
def test_a_wrong_head_or_list_of_names_is_refused(name, tmp_path, capsys):
    status = main(["compile", *compile_words(name, tmp_path / "out.tar.xz")])

    message = capsys.readouterr().err.lower()
    assert status in (1, 2)
    assert [word for word in CASES[name]["mentions"] if word not in message] == []
    assert list(tmp_path.iterdir()) == []
