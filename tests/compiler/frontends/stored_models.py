"""Small models with their frameworks' results. tools/make_format_references.py writes them."""

import random

import numpy as np

from ncc.compiler.errors import NccError
from ncc.compiler.evaluator import evaluate
from ncc.compiler.frontends.formats import describe_model, load_model, open_model
from ncc.compiler.frontends.request import ImportRequest
from tests.compiler.frontends.tensorflow.references import tensors

_MAIN_FILES = ("model.ckpt.meta", "model.json", "model.tflite", "model.keras", "model.h5")


def unpack(case, folder):
    """Write a model's files, and return the path that a user would give."""
    for name, data in tensors(case, "file:").items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.tobytes())
    return next((folder / name for name in _MAIN_FILES if f"file:{name}" in case), folder)


def load(path, weights=None, **request):
    return load_model(open_model(path, weights), ImportRequest(**request)).graph


def assert_matches(graph, case, tolerance=2e-5):
    """`tolerance` is a share of the largest magnitude in a result."""
    wanted = tensors(case, "out:")
    outputs = evaluate(graph, tensors(case, "in:"))
    assert outputs.keys() == wanted.keys()
    for name, want in wanted.items():
        assert (outputs[name].shape, outputs[name].dtype.kind == "f") == (want.shape, want.dtype.kind == "f"), name
        size = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0.1)
        np.testing.assert_allclose(outputs[name], want, rtol=0, atol=tolerance * size, err_msg=name)


def damaged(rng, data):
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        changed[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(changed)


def count_refusals_of_damage(cases, folder, count):
    """Damage one file of a model at a time. Anything but a graph or a clean error is raised."""
    rng, refused = random.Random(0), 0
    for number in range(count):
        case = rng.choice(cases)
        path = unpack(case, folder / str(number))
        name, data = rng.choice(list(tensors(case, "file:").items()))
        (folder / str(number) / name).write_bytes(damaged(rng, data.tobytes()))
        try:
            describe_model(open_model(path))
            assert load(path).outputs
        except NccError as error:
            assert str(error).replace("\n", "").isprintable()
            refused += 1
    return refused
