"""The weights in a `.caffemodel`, by the names of their layers. Field numbers are those of `caffe.proto`."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ncc.compiler.errors import ModelError
from ncc.compiler.frontends import protobuf, wire
from ncc.compiler.frontends.model_file import DOWNLOAD_AGAIN, ModelFile
from ncc.compiler.graph import Array, Shape
from ncc.compiler.records import NamedTuple

SUFFIX = ".caffemodel"

_NET = protobuf.message_types(
    "caffe",
    {
        "Net": "*OldLayer layers 2, *Layer layer 100",
        "Layer": "bytes name 1, *Blob blobs 7",
        "OldLayer": "OldestLayer layer 1, bytes name 4, *Blob blobs 6",
        "OldestLayer": "bytes name 1, *Blob blobs 50",
        "Blob": "int32 num 1, int32 channels 2, int32 height 3, int32 width 4, *float data 5, Shape shape 7, "
        "*double double_data 8, uint64 file_start 1001, uint64 file_stop 1002",
        "Shape": "*int64 dim 1",
    },
)["Net"]


class Blob(NamedTuple):
    message: protobuf.Message
    file: ModelFile
    dtype: str = "float32"

    @property
    def shape(self) -> Shape:
        """Old files give every blob four dimensions."""
        old = self.message.num, self.message.channels, self.message.height, self.message.width
        return old if any(old) else tuple(self.message.shape.dim[:8])

    def read(self) -> Array:
        start, stop = self.message.file_start, self.message.file_stop
        if start < stop <= len(self.file.data):
            numbers = np.frombuffer(self.file.data, "<f4", (stop - start) // 4, start)
        else:
            with np.errstate(all="ignore"):
                numbers = np.array(self.message.data or self.message.double_data, np.float32)
        if numbers.size != math.prod(self.shape):
            raise self.file.damaged("a Caffe model", f"a blob of {list(self.shape)} holds {numbers.size:,} numbers")
        return numbers


class Caffemodel:
    """Reads the file when the first weights are needed."""

    def __init__(self, network: ModelFile) -> None:
        self.network = network

    @cached_property
    def file(self) -> ModelFile:
        return self.network.weights_file(SUFFIX)

    @cached_property
    def blobs(self) -> dict[str, list[Blob]]:
        try:
            net = protobuf.parse_in_place(_NET, self.file.data, "data", ["Net"])
        except wire.MalformedError:
            raise ModelError(f"{self.file.name} is no Caffe model, or is truncated", fix=DOWNLOAD_AGAIN) from None
        layers = [*(old.layer if old.HasField("layer") else old for old in net.layers), *net.layer]
        return {
            layer.name.decode(errors="replace"): [Blob(blob, self.file) for blob in layer.blobs]
            for layer in layers
            if layer.blobs
        }
