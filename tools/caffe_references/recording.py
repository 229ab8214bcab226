"""Writing a case as a prototxt, and keeping its files and results."""

import tempfile
import zlib
from pathlib import Path

import caffe
import cv2
import numpy as np
from caffe.proto import caffe_pb2

ARRAYS = {}


class Case:
    """Seeded by its name. `with Case(name) as c:` records every top that no layer reads."""

    def __init__(self, name):
        self.name = name
        self.random = np.random.RandomState(zlib.crc32(name.encode()))
        self.lines, self.feeds, self.blobs = [], {}, {}

    def noise(self, *shape):
        return (self.random.randint(-64, 65, shape) / 32).astype(np.float32)

    def pick(self, *options):
        return options[self.random.randint(len(options))]

    def input(self, *shape, data=None):
        data, name = self.noise(*shape) if data is None else np.float32(data), f"x{len(self.feeds)}"
        dims = " ".join(f"dim: {dim}" for dim in data.shape)
        self.lines.insert(len(self.feeds), f'input: "{name}" input_shape {{ {dims} }}')
        self.feeds[name] = data
        return name

    def layer(self, op_type, bottoms, block="", options="", tops=1, blobs=()):
        """Caffe's own layers get random weights, unless `blobs` gives them. Returns the name of the first top."""
        name = f"y{len(self.lines)}"
        wiring = [f'bottom: "{bottom}"' for bottom in bottoms.split()] + [
            f'top: "{name}{"_" * n}"' for n in range(tops)
        ]
        settings = f"{block}_param {{ {options} }}" if block else ""
        self.lines.append(f'layer {{ name: "{name}" type: "{op_type}" {" ".join(wiring)} {settings} }}')
        self.blobs[name] = blobs
        return name

    def run(self, prototxt, caffemodel):
        net = caffe.Net(str(prototxt), caffe.TEST)
        for name, blobs in net.params.items():
            for number, blob in enumerate(blobs):
                blob.data[...] = self.blobs[name][number] if self.blobs[name] else self.noise(*blob.data.shape) / 2
        net.save(str(caffemodel))
        return {name: result.copy() for name, result in net.forward(**self.feeds).items()}

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            return
        with tempfile.TemporaryDirectory() as folder:
            paths = {suffix: Path(folder) / f"case.{suffix}" for suffix in ("prototxt", "caffemodel")}
            paths["prototxt"].write_text("\n".join(self.lines))
            parts = {f"out:{name}": result for name, result in self.run(*paths.values()).items()}
            parts.update({suffix: np.fromfile(str(path), np.uint8) for suffix, path in paths.items()})
        parts.update({f"in:{name}": data for name, data in self.feeds.items()})
        ARRAYS.update({f"{self.name}/{part}": array for part, array in parts.items()})


class ForkCase(Case):
    """Run by OpenCV. Every layer's `blobs` have to be given."""

    def run(self, prototxt, caffemodel):
        weights = caffe_pb2.NetParameter()
        for name, blobs in self.blobs.items():
            weights.layer.add(name=name, blobs=[caffe.io.array_to_blobproto(blob) for blob in blobs])
        caffemodel.write_bytes(weights.SerializeToString())
        net = cv2.dnn.readNetFromCaffe(str(prototxt), str(caffemodel))
        net.enableFusion(False)
        for name, data in self.feeds.items():
            net.setInput(data, name)
        names = net.getUnconnectedOutLayersNames()
        return dict(zip(names, net.forward(names)))
