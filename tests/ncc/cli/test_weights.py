"""`-w`, in every command that takes a model."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ncc
from ncc.cli.legacy import check_main, compile_main, profile_main
from ncc.compiler.errors import UsageError
from tests.compiler.frontends.caffe.models import caffemodel, declared, layer, save
from tests.ncc.models import simulate

WEIGHTS = "snapshot_iter_9.caffemodel"


@pytest.fixture
def network(run):
    """Gives the mean of each channel, times its number."""
    pool = layer("pool", "Pooling", "data", "means", "pooling_param { pool: AVE global_pooling: true }")
    Path(WEIGHTS).write_bytes(caffemodel(gain=[[1, 2, 3]]))
    Image.new("RGB", (6, 4), (200, 100, 50)).save("picture.png")
    return save(Path(), declared(10, 3, 4, 6), pool, layer("gain", "Scale", "means", "prob"))


@pytest.mark.parametrize("command", ["compile", "estimate", "check", "inspect"])
def test_a_command_takes_the_weights(run, network, command):
    assert run(command, network, "-w", WEIGHTS).status == 0


def test_missing_weights_name_the_file_that_is_there(run, network):
    outcome = run("compile", network)
    assert (outcome.status, f"-w {WEIGHTS}" in outcome.err) == (1, True)


def test_a_picture_is_fed_as_bgr(run, network):
    words = "--input-shape", "1,3,4,6", "--device", "sim", "--input", "picture.png", "--output", "out.npz"
    assert run("run", network, "-w", WEIGHTS, *words).status == 0
    assert np.load("out.npz")["prob"].ravel() == pytest.approx([50, 200, 600], rel=0.01)


@pytest.mark.parametrize("named", [True, False])
def test_the_output_never_overwrites_the_weights(run, network, named):
    weights = Path(WEIGHTS) if named else Path(WEIGHTS).rename("net.caffemodel")
    before, flags = weights.read_bytes(), ["-w", weights] * named

    assert run("compile", network, *flags, "-o", weights).status == 2
    assert run("estimate", network, *flags, "--html", weights).status == 2
    with pytest.raises(UsageError, match="would overwrite the weights"):
        ncc.export(network, weights, weights=weights if named else None)
    assert weights.read_bytes() == before


def test_a_format_that_holds_its_weights_takes_no_others(run, convnet):
    assert "leave out -w" in run("compile", convnet, "-w", WEIGHTS).err


@pytest.mark.parametrize(("flags", "shape"), [([], (1, 3, 4, 6)), (["-in", "input", "-is", "8", "5"], (1, 3, 5, 8))])
def test_ncsdk_compiles_for_one_picture(network, flags, shape):
    assert compile_main([str(network), "-w", WEIGHTS, "-s", "12", "-on", "prob", *flags]) == 0
    assert simulate(Path("graph").read_bytes(), np.ones(shape, np.float32))["prob"].ravel() == pytest.approx(
        [1, 2, 3], rel=0.01
    )


def test_ncsdk_checks_and_profiles(network, capsys):
    assert check_main(["-w", WEIGHTS, "-i", "picture.png", "-id", "2", "-S", "255", "-M", "10", str(network)]) == 0
    assert profile_main([str(network), "-w", WEIGHTS]) == 0
    assert "pool" in capsys.readouterr().out
