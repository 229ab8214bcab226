"""An archive holds `CASE/file:PATH` for each of a model's files, `CASE/in:PORT` and `CASE/out:PORT`."""

import tempfile
from pathlib import Path

import numpy as np

ARRAYS = {}
RANDOM = np.random.default_rng(0)


def uniform(*shape, low=-1.0, high=1.0):
    """Numbers with few bits, which fp16 holds and the archive packs well."""
    return (np.round(RANDOM.uniform(low, high, shape) * 64) / 64).astype(np.float32)


def record(name, save, inputs, outputs):
    """`save` writes the model into the folder that it is given."""
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder))
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                ARRAYS[f"{name}/file:{path.relative_to(folder).as_posix()}"] = np.fromfile(path, np.uint8)
    for side, tensors in (("in", inputs), ("out", outputs)):
        ARRAYS.update({f"{name}/{side}:{port}": np.asarray(value) for port, value in tensors.items()})
