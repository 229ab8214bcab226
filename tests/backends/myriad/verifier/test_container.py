"""Rules for the file, and for the buffers of every stage."""

import struct

import numpy as np
import pytest

from ncc.backends.myriad.format import ABSENT, MYRIAD_2, MYRIAD_X, Area, Code, Opaque, Stage
from ncc.backends.myriad.verifier import verify
from tests.backends.myriad.verifier.blobs import I8, U8, Draft, breaches, engine_layer


def copying():
    d = Draft()
    d.drain(d.filled(d.bss(1, 3, 4, 5)))
    return d


def test_a_sound_blob_has_no_findings():
    assert verify(copying().blob(), MYRIAD_X) == []


def test_a_finding_names_the_stage_and_its_buffers():
    d = copying()
    d.stages[1] = d.stages[1]._replace(shaves=1)

    (finding,) = verify(d.blob(), MYRIAD_X)

    assert (finding.stage, finding.rule, finding.severity) == (1, "shaves", "breach")
    assert str(finding).startswith("stage 1: COPY: it has 1 SHAVEs")
    assert "input FP16 NCHW 1x3x4x5 BSS +0" in finding.message


@pytest.mark.parametrize(
    ("offset", "word"),
    [(0, 0), (16, 7), (92, 130), (104, 1), (108, 1), (112, 0), (140, 1), (252, 1)],
    ids=["signature", "preamble", "bss", "engine flag", "shave flag", "dma flag", "header padding", "port padding"],
)
def test_container_words(offset, word):
    blob = bytearray(copying().blob())
    struct.pack_into("<I", blob, offset, word)
    assert breaches(bytes(blob)) == ["container"]


@pytest.mark.parametrize(("shaves", "slices"), [(0, 9), (10, 9), (17, 19), (7, 20)])
def test_resources_must_fit_the_chip(shaves, slices):
    assert copying().breaches(shaves=shaves, slices=slices) == ["resources"]


def test_myriad_2_has_no_engine():
    assert engine_layer().breaches(MYRIAD_2) == ["resources"]


def test_ports_follow_each_other_compactly():
    d = copying()
    (port,) = d.executable().inputs
    assert d.breaches(inputs=(port._replace(offset=64),)) == ["ports"]
    assert d.breaches(inputs=(port._replace(strides=(2, 16, 64, 192)),)) == ["ports"]
    d.input(4, dtype=I8)
    assert d.breaches() == ["ports"]


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"order": 0x4322}, "strides"),
        ({"order": 0x321}, "strides"),
        ({"strides": (4, 20, 80, 240)}, "strides"),
        ({"strides": (2, 8, 40, 120)}, "strides"),
        ({"strides": (2, 10, 40, 0)}, "strides"),
        ({"strides": (2, 11, 44, 132)}, "strides"),
        ({"dims": (5, 4, 0, 1)}, "strides"),
        ({"offset": 1}, "strides"),
        ({"offset": 10}, "bounds"),
        ({"area": Area.INPUT, "offset": 2}, "bounds"),
        ({"area": Area.CMX, "offset": 9 * 131072 - 118}, "bounds"),
        ({"area": Area.CONSTANT}, "bounds"),
        ({"area": Area.INPUT}, "read-only"),
        ({"area": Area.NONE}, "operands"),
    ],
    ids=str,
)
def test_buffer_rules(changes, rule):
    d = copying()
    source, result = d.stages[0].buffers
    d.stages[0] = d.stages[0]._replace(buffers=(source, result._replace(**changes)))
    assert d.breaches() == [rule]


def test_buffer_count_and_absent_buffers():
    d = Draft()
    x, y = d.input(4), d.output(4)
    d.add(Code.SUM, x, y, x, ABSENT._replace(offset=2))
    d.add(Code.COPY, x, y, x)
    assert d.breaches() == ["operands", "operands"]


def test_constants_are_fp16_or_s32():
    d = Draft()
    d.drain(d.constant(np.zeros(8))._replace(dtype=U8, strides=(1,)))
    assert d.breaches() == ["types"]


def test_an_undescribed_stage_is_a_breach_only_in_our_blobs():
    d = Draft()
    d.stages.append(Stage(Code.ONE_HOT, Opaque(b"\1\0\0\0"), (d.input(4), d.output(4)), 1))
    assert d.breaches() == ["undescribed"]
    assert d.breaches(strict=False) == []
