"""A blob that cannot be run gives a clear error: never a traceback, a hang or a guess."""

import random
import subprocess
import sys

import numpy as np
import pytest

from ncc.backends.myriad.format import FORMAT_6, NHWC, SPECS, Area, Code, EngineOp, Opaque, decode, encode, read_outline
from ncc.backends.myriad.format import params as p
from ncc.compiler.errors import BlobError, InputError
from ncc.runtime.simulator import Simulator
from tests.runtime.simulator.rig import Rig, halves, rows, tensor, words
from tests.runtime.simulator.sketch import draw_case
from tests.runtime.simulator.small_models import FAMILIES
from tools.vendor_oracle import Job

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = (1, 2, 4, 8)
SCRATCH, OTHER = tensor(SHAPE, Area.BSS), tensor(SHAPE, Area.BSS, 128)
HOSTILE_WORDS = (0, 1, 2, 3, 4, 5, 8, 255, 2**15, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000)


@pytest.mark.parametrize(
    ("code", "params", "buffers", "message"),
    [
        (Code.PROPOSAL, Opaque(b""), (), r"stage 0 \(PROPOSAL\): ncc has no description of stage type 64"),
        (999, Opaque(b""), (), "no description of stage type 999"),
        (Code.MVN, Opaque(bytes(8)), (SCRATCH, OTHER), "other buffers or parameters"),
        (Code.COPY, p.NoParams(), (SCRATCH,), "has 1 buffers, not 2"),
        (Code.COPY, p.NoParams(), (SCRATCH, None), "output buffer is absent"),
        (Code.COPY, p.NoParams(), (SCRATCH, OTHER._replace(offset=2**16 - 126)), "outside the 65,536 bytes of BSS"),
        (Code.COPY, p.NoParams(), (SCRATCH, tensor(SHAPE, Area.CMX, 6 * 2**17 - 126)), "bytes of CMX"),
        (Code.COPY, p.NoParams(), (tensor(SHAPE, Area.INPUT, 2), OTHER), "bytes of INPUT port"),
        (Code.COPY, p.NoParams(), (tensor(SHAPE, Area.CONSTANT, 4096), OTHER), "bytes of CONSTANT"),
        (Code.COPY, p.NoParams(), (SCRATCH, tensor(SHAPE, Area.INPUT)), "writes to the INPUT area"),
        (Code.COPY, p.NoParams(), (SCRATCH._replace(strides=(2, 0, 0, 0)), OTHER), "impossible strides"),
        (Code.COPY, p.NoParams(), (SCRATCH, tensor((1, 2, 4, 7), Area.BSS, 128)), "its result has shape"),
        (Code.COPY, p.NoParams(), (SCRATCH, OTHER._replace(order=NHWC)), "differ in order"),
        (Code.CONVERT, p.ConvertParams(), (SCRATCH, tensor(SHAPE, Area.BSS, 128, np.uint8)), "FP16 to U8"),
        (Code.PROD, p.EltwiseParams(2), (SCRATCH, OTHER, SCRATCH, None), "only Sum has coefficients"),
        (Code.MAX_POOL, p.PoolParams(2**20, 2**20), (SCRATCH, OTHER), "past the limit"),
    ],
)
def test_refused_at_load(code, params, buffers, message):
    rig = Rig()
    rig.input(halves(*SHAPE))
    rig.add(code, params, *buffers)
    with pytest.raises(BlobError, match=message):
        Simulator(rig.blob())


@pytest.mark.parametrize(
    ("x", "fields", "message"),
    [
        (tensor(SHAPE, Area.BSS, 2**16 - 64), {}, "outside the 65,536 bytes"),
        (tensor(SHAPE, Area.BSS, 8), {}, "rows start on 16 bytes"),
        (SCRATCH, {"op": EngineOp.FC}, "FC descriptor"),
        (SCRATCH, {"reuse": (1, 0)}, "reuse flags"),
        (SCRATCH, {"channel_count": 1}, "cover 1 channels"),
        (SCRATCH, {"stride": 2}, "its result has shape"),
    ],
)
def test_hardware_stage_refused_even_with_zero_weights(x, fields, message):
    rig = Rig()
    rig.add_conv(x, np.zeros((2, 2, 1, 1)), rows(SHAPE, Area.CMX), **fields)
    with pytest.raises(BlobError, match=message):
        Simulator(rig.blob())


@pytest.mark.parametrize(
    ("offset", "header", "message"),
    [
        (2**30, {"bss_bytes": 2**31 - 64}, "past the limit of 1,073,741,824"),
        (128, {"batch": 2**22}, "more work than"),
        (128, {"slices": 2**12}, "no chip has them"),
    ],
)
def test_limits(offset, header, message):
    rig = Rig()
    rig.add(Code.COPY, p.NoParams(), SCRATCH, OTHER._replace(offset=offset))
    with pytest.raises(BlobError, match=message):
        Simulator(rig.blob(**header))


@pytest.mark.parametrize("index", [-1, 4])
def test_gather_index_out_of_range(index):
    rig = Rig()
    rig.add(Code.GATHER, p.AxisParams(0), rig.input(halves(4)), rig.output((2,)), rig.input(words(0, index)))
    with pytest.raises(BlobError, match=r"stage 0 \(GATHER\): an index is outside \[0, 4\)"):
        rig.run()


def test_input_area_of_the_wrong_size():
    rig = Rig()
    rig.show(rig.input(halves(4)))
    with pytest.raises(InputError, match="takes 8 bytes of input, not 6"):
        Simulator(rig.blob()).run(bytes(6))


def test_the_simulator_shares_no_code_with_the_compiler_but_the_format():
    script = "import sys, ncc.runtime.simulator; print(*(name for name in sys.modules if name.startswith('ncc.')))"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    parents = {"ncc._version", "ncc.compiler", "ncc.backends", "ncc.backends.myriad", "ncc.runtime"}
    allowed = ("ncc.compiler.errors", "ncc.compiler.records", "ncc.backends.myriad.format", "ncc.runtime.simulator")
    assert {name for name in loaded if not name.startswith(allowed)} <= parents


def runs(blob):
    """Whether the blob gives a result. Anything but that or a `BlobError` fails the test."""
    try:
        simulator = Simulator(blob)
        output_area = simulator.run(bytes(simulator.executable.input_bytes))
    except BlobError:
        return False
    assert len(output_area) == simulator.executable.output_bytes
    return True


def damage(blob, rng):
    """Cut the blob, or flip bits or replace words outside its weights, where damage could only change numbers."""
    if rng.random() < 0.05:
        return blob[: rng.randrange(len(blob))]
    constants = read_outline(blob).header.constants_offset
    spans = [(52, constants), (constants + decode(blob)[0].constants_bytes, len(blob))]
    damaged = np.frombuffer(blob, "<u4").copy()
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(*rng.choice(spans)) // 4
        damaged[at] = rng.choice([damaged[at] ^ (1 << rng.randrange(32)), rng.choice(HOSTILE_WORDS)])
    return damaged.tobytes()


def exchange_stage(blob, rng):
    """Give one stage another type, with small parameters. This gets past the reader, as few flipped bits do."""
    executable, constants = decode(blob)
    stages = list(executable.stages)
    at, code = rng.randrange(len(stages)), rng.choice([code for code in FORMAT_6.families if code != Code.ENGINE])
    family, roles, _ = SPECS[code]
    is_table = {p.PermuteParams: "sources", p.PadParams: "widths"}.get(family)
    values = [
        tuple(rng.choices(range(2), k=8)) if name == is_table else rng.choice([0, 1, 1, 2, 3])
        for name in family._fields
    ]
    pool = [buffer for stage in stages for buffer in stage.buffers]
    buffers = (*stages[at].buffers, *rng.choices(pool, k=len(roles)))[: len(roles)]
    stages[at] = stages[at]._replace(code=code, params=family(*values), buffers=buffers, guest=None)
    tensors = np.frombuffer(constants[: executable.constants_bytes], np.uint8)
    return encode(executable._replace(stages=tuple(stages)), [(0, tensors)])


@pytest.fixture(scope="module")
def sound_blobs(vendor):
    jobs = []
    for name, (draw, variant) in FAMILIES.items():
        if name.endswith("-0") and not name.startswith("tiled"):
            case = draw_case(name, draw, variant)
            jobs.append(Job(case.model, "x2"[len(jobs) % 2], **case.options))
    return [outcome.blob for outcome in vendor.compile_all(jobs)]


@pytest.mark.parametrize("spoil", [damage, exchange_stage])
def test_spoilt_blobs_give_a_result_or_a_blob_error(sound_blobs, spoil):
    rng = random.Random(0)
    outcomes = [runs(spoil(rng.choice(sound_blobs), rng)) for _ in range(2000)]
    assert 0.05 < np.mean(outcomes) < 0.95
