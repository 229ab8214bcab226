"""`estimate`: exact memory, honest suggestions, and the same answer from a model and from its blob."""

import json
import re
import shlex
import weakref
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import ncc
from ncc import pipeline
from ncc.reports import suggestions
from tests.ncc import models


def header(blob):
    words = np.frombuffer(bytes(blob), "<u4", 12, 52).tolist()
    return {"file": words[1], "inputs": words[7], "outputs": words[8], "scratch": words[10]}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return models.wide_skip(tmp_path_factory.mktemp("models") / "wide.onnx")


@pytest.mark.parametrize(
    ("options", "streams", "queue_depth", "limit"),
    [
        ({}, 2, 4, 522_059_056),
        ({"target": "oak"}, 2, 4, 333 * 2**20),
        ({"target": "ncs"}, 1, 4, 522_059_056),
        ({"streams": 1, "memory": "0.1GB"}, 1, 2, 100_000_000),
        ({"streams": 3, "memory": "64 MiB"}, 3, 6, 2**26),
    ],
)
def test_memory_is_exactly_the_compiled_blobs(wide, options, streams, queue_depth, limit):
    blob = ncc.compile(wide, **options)
    sizes = header(blob)
    used = sizes["file"] + streams * sizes["scratch"] + queue_depth * (sizes["inputs"] + sizes["outputs"])

    of_model, of_blob = ncc.estimate(wide, **options), ncc.estimate(blob, **options)

    for ddr in (of_model.ddr, of_blob.ddr):
        assert (ddr.blob_bytes, ddr.scratch_bytes) == (len(blob), sizes["scratch"])
        assert (ddr.used_bytes, ddr.limit_bytes) == (used, limit)
    assert of_model.latency_ms == pytest.approx(of_blob.latency_ms)
    assert of_model.device_ms == pytest.approx(sum(layer.latency_ms for layer in of_model.layers))


def test_the_limit_is_sharp_and_compile_agrees(convnet):
    used = ncc.estimate(convnet).ddr.used_bytes

    assert ncc.estimate(convnet, memory=used).fits
    assert ncc.compile(convnet, memory=used)
    assert not ncc.estimate(convnet, memory=used - 1).fits
    with pytest.raises(ncc.DoesNotFitError):
        ncc.compile(convnet, memory=used - 1)


def test_no_weight_is_packed(convnet, monkeypatch):
    def plan_without_weights(lowered, plan=pipeline.plan):
        planned = plan(lowered)
        object.__setattr__(planned, "constants", tuple(constant._replace(make=None) for constant in planned.constants))
        return planned

    expected = ncc.estimate(convnet).to_dict()
    monkeypatch.setattr(pipeline, "plan", plan_without_weights)

    assert ncc.estimate(convnet).to_dict() == expected


def test_the_text_leads_with_the_verdict_and_names_the_users_layers(run, wide):
    report = json.loads(run("estimate", wide, "--json").out)
    outcome = run("estimate", wide, "--layers")

    needed, available, headroom, percent = map(float, re.findall(r"([\d.]+)(?: MB|%)", outcome.out.splitlines()[0]))
    used = report["ddr"]["used_bytes"] / 1e6
    assert (outcome.status, report["fits"]) == (0, True)
    assert (needed, available, headroom) == pytest.approx((used, 522.06, 522.06 - used), abs=0.06)
    assert percent == pytest.approx(100 * headroom / available, abs=0.1)
    for word in ("assumed", "estimated", "SHAVEs", "CMX", "widen", "rows", "narrow", "scratch peak"):
        assert word in outcome.out
    peak = report["scratch_peak"]
    assert (
        2 * 32 * 256 * 256 <= sum(tensor["size_bytes"] for tensor in peak["tensors"]) <= report["ddr"]["scratch_bytes"]
    )


def test_the_share_of_macs_on_the_engine(convnet):
    assert ncc.estimate(convnet).engine_mac_share == ncc.estimate(ncc.compile(convnet)).engine_mac_share == 1
    assert ncc.estimate(convnet, target="ncs").engine_mac_share == 0


@pytest.mark.parametrize("size_flags", [[], ["-is", 256, 256], ["--input-shape", "1,3,256,256"]])
def test_every_suggested_option_compiles(run, wide, size_flags):
    flags = [*size_flags, "--memory", ncc.estimate(wide).ddr.used_bytes * 2 // 3]

    outcome, refusal = run("estimate", wide, *flags), run("compile", wide, *flags)

    assert (outcome.status, refusal.status, list(Path().iterdir())) == (3, 3, [])
    assert outcome.out.startswith(refusal.err.removeprefix("error: "))
    offered = [shlex.split(words) for words in re.findall(r"^  (-.*?): ", outcome.out, re.MULTILINE)]
    assert [words[0] for words in offered] == ["--streams", size_flags[0] if size_flags else "--input-shape"]
    for words in offered:
        same_input = flags[2:] if words[0] == "--input-shape" and size_flags else flags
        assert run("compile", wide, *same_input, *words).status == 0


def test_the_suggested_size_is_the_largest_step_that_fits(wide):
    memory = ncc.estimate(wide).ddr.used_bytes // 3

    (size,) = [s for s in ncc.estimate(wide, memory=memory).suggestions if [*(s.options or {})] == ["input_shapes"]]

    side = size.options["input_shapes"]["image"][2]
    assert ncc.estimate(wide, memory=memory, **size.options).ddr.used_bytes == size.used_bytes <= memory
    assert not ncc.estimate(wide, memory=memory, input_size=(side + 32, side + 32)).fits


def test_bytes_are_suggested_when_the_input_queues_are_to_blame(tmp_path):
    nodes = [models.node("Conv", "y", "image", "w", strides=[2, 2])]
    model = models.save(tmp_path / "m.onnx", nodes, {"image": (1, 3, 256, 256)}, {"w": models.random(1, 3, 2, 2)})
    memory = ncc.estimate(model, target="ncs", input_type="u8").ddr.used_bytes

    assert ("--input-type", "u8") in [s.flags for s in ncc.estimate(model, target="ncs", memory=memory).suggestions]


def test_heavy_weights_blame_their_layer_and_offer_no_option(tmp_path):
    report = ncc.estimate(models.dense(tmp_path / "m.onnx"), memory="1.5MB")

    (advice,) = report.suggestions
    assert advice.flags == ()
    assert f"'giant' (MatMul) by {report.ddr.excess_bytes / 1e6:.2f} MB" in advice.text


def test_past_two_gigabytes_there_is_a_report_and_no_memory_is_enough(run, tmp_path):
    nodes = [models.node("Softmax", "spread", "x"), models.node("Tanh", "y", "spread")]
    model = models.save(tmp_path / "m.onnx", nodes, {"x": (2**15, 2**15)})

    outcome = run("estimate", model, "--memory", "1000GB", "--json")

    report = json.loads(outcome.out)
    assert (outcome.status, report["fits"], run("compile", model, "--memory", "1000GB").status) == (3, False, 3)
    assert 2**31 <= report["ddr"]["input_bytes"] < report["ddr"]["used_bytes"] < report["ddr"]["limit_bytes"]
    assert "address" in report["verdict"]


def test_unsupported_ops_are_listed_with_the_weight_total(run, tmp_path):
    nodes = [models.node("MatMul", "mix", "x", "w"), models.node("Det", "volume", "mix")]
    model = models.save(tmp_path / "m.onnx", nodes, {"x": (500, 1000)}, {"w": models.random(1000, 500)})

    outcome = run("estimate", model)
    report = json.loads(run("estimate", model, "--json").out)

    assert outcome.status == 1
    assert "1.0 MB" in outcome.out
    assert "'volume' (Det)" in outcome.err
    assert (report["weight_bytes"], [item["node"] for item in report["unsupported"]]) == (1_000_000, ["volume"])


def test_a_blob_refuses_options_that_come_too_late_and_a_chip_that_cannot_run_it(run, convnet):
    run("compile", convnet)

    assert run("estimate", "convnet.blob", "--input-type", "u8").status == 2
    assert run("estimate", "convnet.blob", "--target", "ncs").status == 1
    assert run("estimate", "convnet.blob", "--memory", "1kB").status == 3


def test_the_vendors_blob_gets_a_report(vendor, convnet):
    blob = vendor.compile(convnet)

    report = ncc.estimate(blob)

    assert (report.ddr.blob_bytes, report.ddr.scratch_bytes) == (len(blob), header(blob)["scratch"])
    assert (report.target.shaves, report.target.slices, report.target.streams) == (7, 9, 2)
    assert "stage 0" in report.to_html()


def test_the_page_is_whole_by_itself_and_has_a_row_for_each_layer(wide):
    tags = []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    report = ncc.estimate(wide, memory="10MB")
    page = report.to_html()
    Reader().feed(page)

    assert report.verdict in page
    assert not [tag for tag, attributes in tags if {"src", "href"} & attributes.keys()]
    assert not re.search(r"url\(|@import|https?:", page)
    assert sum(attributes.get("class", "").startswith("bar") for _, attributes in tags) == len(report.layers)
    assert sum(tag == "rect" for tag, _ in tags) >= len(report.scratch_peak.tensors) > 0


@pytest.mark.parametrize(("name", "typed"), [("image", "import/image:0"), ("-x=1", "-x=1")])
def test_suggested_shapes_can_be_added_to_the_same_command_or_call(run, tmp_path, name, typed):
    nodes = [models.node("Relu", "y", name), models.node("Relu", "z", "other")]
    model = models.save(tmp_path / "m.onnx", nodes, {name: ("n", 3, "h", "w"), "other": ("k",)}, outputs=["y", "z"])
    options = {"input_shapes": {typed: (4, 3, 64, 64), "other": (7,)}, "memory": 300_000}
    words = ["estimate", model, f"--input-shape={typed}=4,3,64,64", "--input-shape=other=7", "--memory=300000"]

    batch, size, _ = ncc.estimate(model, **options).suggestions

    assert batch.options["input_shapes"][typed] == (1, 3, 64, 64)
    for suggestion in (batch, size):
        assert json.loads(run(*words, *suggestion.flags, "--json").out)["ddr"]["used_bytes"] == suggestion.used_bytes
        assert ncc.compile(model, **options | suggestion.options).inputs[1].shape == (7,)


def test_a_costly_search_stops_at_its_first_answer(wide, monkeypatch):
    plans = []
    plan = pipeline.plan
    monkeypatch.setattr(pipeline, "plan", lambda *arguments: plans.append(1) or plan(*arguments))
    ncc.estimate(wide, memory="3MB")
    thorough = len(plans)
    monkeypatch.setattr(suggestions, "_ENOUGH_STAGES_PLANNED", 0)

    size, _ = ncc.estimate(wide, memory="3MB").suggestions

    assert len(plans) - thorough < thorough
    assert ncc.estimate(wide, memory="3MB", **size.options).fits


def test_a_search_frees_each_trial_though_the_collector_is_paused(wide, monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    cycles, alive = weakref.WeakSet(), []
    plan = pipeline.plan

    def plan_with_a_cycle(*arguments):
        alive.append(len(cycles))
        cycles.add(Cycle())
        return plan(*arguments)

    monkeypatch.setattr(pipeline, "plan", plan_with_a_cycle)

    with pytest.raises(ncc.DoesNotFitError):
        ncc.compile(wide, memory="3MB")

    assert len(alive) > 2 and not any(alive)


def test_a_search_reads_the_model_once_and_optimises_it_once_for_each_shape(wide, monkeypatch):
    read, optimized, planned = [], [], []
    open_model, optimize, plan = pipeline.open_model, pipeline.optimize, pipeline.plan
    memory = ncc.estimate(wide).ddr.used_bytes * 2 // 3
    monkeypatch.setattr(pipeline, "open_model", lambda *given: read.append(1) or open_model(*given))
    monkeypatch.setattr(pipeline, "optimize", lambda g, *rest: optimized.append(g.inputs[0]) or optimize(g, *rest))
    monkeypatch.setattr(pipeline, "plan", lambda *given: planned.append(1) or plan(*given))

    report = ncc.estimate(wide, memory=memory)

    assert report.suggestions[0].flags == ("--streams", "1")
    assert len(read) == 1
    assert len({(port.value.shape, port.value.dtype) for port in optimized}) == len(optimized) < len(planned)
