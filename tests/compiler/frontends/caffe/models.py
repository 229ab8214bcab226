"""Small Caffe models for tests, written byte by byte."""

import numpy as np


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    if isinstance(payload, int):
        return varint(number << 3) + varint(payload)
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def blob(array):
    array = np.asarray(array, "<f4")
    return field(7, field(1, b"".join(map(varint, array.shape)))) + field(5, array.tobytes())


def caffemodel(**weights):
    layers = (field(1, name.encode()) + b"".join(field(7, blob(x)) for x in blobs) for name, blobs in weights.items())
    return b"".join(field(100, message) for message in layers)


def declared(*shape, name="data"):
    return f'input: "{name}"\ninput_shape {{ {" ".join(f"dim: {dim}" for dim in shape)} }}\n'


def layer(name, op_type, bottoms, tops, rest=""):
    wiring = [f'{side}: "{each}"' for side, names in (("bottom", bottoms), ("top", tops)) for each in names.split()]
    return f'layer {{ name: "{name}" type: "{op_type}" {" ".join(wiring)} {rest} }}\n'


def save(folder, *parts, **weights):
    (folder / "net.prototxt").write_text("".join(parts))
    if weights:
        (folder / "net.caffemodel").write_bytes(caffemodel(**weights))
    return folder / "net.prototxt"
