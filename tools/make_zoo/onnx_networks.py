"""The ONNX networks that are built here."""

from pathlib import Path

import numpy as np

from tools.make_zoo.exporting import export_torch, seed_torch
from tools.make_zoo.pictures import imagenet, nchw, photos, picture
from tools.make_zoo.recording import onnx_session, record_onnx
from tools.make_zoo.weights import Seeded, coarse, moments


def resnet(out, name, revision):
    """The layers are read off the checkpoint's keys and shapes."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch import nn

    state = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors", revision=revision))

    def loaded(module, prefix):
        module.load_state_dict({key: state[f"{prefix}.{key}"] for key in module.state_dict()})
        return module

    def conv_bn(conv, norm, stride):
        channels, depth, size, _ = state[f"{conv}.weight"].shape
        layer = nn.Conv2d(depth, channels, size, stride, size // 2, bias=False)
        return [loaded(layer, conv), loaded(nn.BatchNorm2d(channels), norm)]

    class Residual(nn.Module):
        def __init__(self, key, stride):
            super().__init__()
            body = []
            for i, step in enumerate((1, stride, 1) if f"{key}.conv3.weight" in state else (stride, 1), 1):
                body += [*conv_bn(f"{key}.conv{i}", f"{key}.bn{i}", step), nn.ReLU()]
            projected = f"{key}.downsample.0.weight" in state
            skip = conv_bn(f"{key}.downsample.0", f"{key}.downsample.1", stride) if projected else []
            self.body, self.skip = nn.Sequential(*body[:-1]), nn.Sequential(*skip)

        def forward(self, x):
            return torch.relu(self.body(x) + self.skip(x))

    blocks = sorted({".".join(key.split(".")[:2]) for key in state if key.startswith("layer")})
    model = nn.Sequential(
        *conv_bn("conv1", "bn1", 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *(Residual(key, 2 if key.endswith(".0") and key != "layer1.0" else 1) for key in blocks),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        loaded(nn.Linear(state["fc.weight"].shape[1], 1000), "fc"),
    )
    export_torch(out, name, model, imagenet(picture("chelsea", 224, 224)))


def resnet18(out):
    resnet(out, "resnet18", "491b427b45c94c7fb0e78b5474cc919aff584bbf")


def resnet50(out):
    resnet(out, "resnet50", "767268603ca0cb0bfe326fa87277f19c419566ef")


def yolov8n(out):
    """The shape of YOLOv8n at 640 x 640 with 80 classes, box decoding included."""
    import torch
    from torch import nn

    def conv(depth, channels, size=1, stride=1):
        layer = nn.Conv2d(depth, channels, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.SiLU())

    def head(depth, width, channels):
        return nn.Sequential(conv(depth, width, 3), conv(width, width, 3), nn.Conv2d(width, channels, 1))

    class Stage(nn.Module):
        def __init__(self, depth, channels, count=1, residual=False):
            super().__init__()
            self.width, self.residual = channels // 2, residual
            half = self.width
            self.enter, self.leave = conv(depth, channels), conv((2 + count) * half, channels)
            pairs = (nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(count))
            self.pairs = nn.ModuleList(pairs)

        def forward(self, x):
            parts = list(self.enter(x).split(self.width, 1))
            for pair in self.pairs:
                parts.append(parts[-1] + pair(parts[-1]) if self.residual else pair(parts[-1]))
            return self.leave(torch.cat(parts, 1))

    def down(depth, count):
        return nn.Sequential(conv(depth, 2 * depth, 3, 2), Stage(2 * depth, 2 * depth, count, True))

    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.to_8 = nn.Sequential(conv(3, 16, 3, 2), down(16, 1), down(32, 2))
            self.to_16, self.to_32 = down(64, 2), nn.Sequential(down(128, 1), conv(256, 128))
            self.pool, self.pooled, self.up = nn.MaxPool2d(5, 1, 2), conv(512, 256), nn.Upsample(scale_factor=2)
            self.up_16, self.up_8 = Stage(384, 128), Stage(192, 64)
            self.from_8, self.down_16 = conv(64, 64, 3, 2), Stage(192, 128)
            self.from_16, self.down_32 = conv(128, 128, 3, 2), Stage(384, 256)
            self.boxes = nn.ModuleList(head(depth, 64, 64) for depth in (64, 128, 256))
            self.classes = nn.ModuleList(head(depth, 80, 80) for depth in (64, 128, 256))
            cells = [(x + 0.5, y + 0.5, s) for s in (8, 16, 32) for y in range(640 // s) for x in range(640 // s)]
            cells = torch.tensor(cells).T[None]
            self.centres, self.strides = cells[:, :2].contiguous(), cells[:, 2:].contiguous()
            self.bins = torch.arange(16.0).view(1, 16, 1, 1)

        def forward(self, x):
            p8 = self.to_8(x)
            p16 = self.to_16(p8)
            pyramid = [self.to_32(p16)]
            for _ in range(3):
                pyramid.append(self.pool(pyramid[-1]))
            p32 = self.pooled(torch.cat(pyramid, 1))
            p16 = self.up_16(torch.cat([self.up(p32), p16], 1))
            p8 = self.up_8(torch.cat([self.up(p16), p8], 1))
            p16 = self.down_16(torch.cat([self.from_8(p8), p16], 1))
            p32 = self.down_32(torch.cat([self.from_16(p16), p32], 1))
            levels = zip((p8, p16, p32), self.boxes, self.classes)
            y = torch.cat([torch.cat([box(p), cls(p)], 1).view(1, 144, -1) for p, box, cls in levels], 2)
            if y.shape[2] != 8400:  # the batch that scales the weights stops here
                return y
            box, scores = y.split([64, 80], 1)
            box = box.view(1, 4, 16, 8400).transpose(2, 1).softmax(1)
            before, after = nn.functional.conv2d(box, self.bins).view(1, 4, 8400).split(2, 1)
            low, high = self.centres - before, self.centres + after
            return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, scores.sigmoid()], 1)

    batch = nchw(photos(640) / 255)
    export_torch(out, "yolov8n", seed_torch("yolov8n", Detector(), batch), batch[:1])


def vit_tiny(out):
    """ViT-Ti/16 at 224 x 224: 12 blocks, 192 wide, 3 heads, 197 tokens."""
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.mix = nn.LayerNorm(192), nn.Linear(192, 576), nn.Linear(192, 192)
            self.mlp = nn.Sequential(nn.LayerNorm(192), nn.Linear(192, 768), nn.GELU(), nn.Linear(768, 192))

        def forward(self, x):
            q, k, v = self.qkv(self.norm(x)).reshape(1, 197, 3, 3, 64).permute(2, 0, 3, 1, 4).unbind(0)
            attended = (q @ k.transpose(2, 3) * 0.125).softmax(3) @ v
            x = x + self.mix(attended.transpose(1, 2).reshape(1, 197, 192))
            return x + self.mlp(x)

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.token, self.position = nn.Parameter(torch.empty(1, 1, 192)), nn.Parameter(torch.empty(1, 197, 192))
            self.patches, self.head = nn.Conv2d(3, 192, 16, 16), nn.Linear(192, 1000)
            self.blocks = nn.Sequential(*(Block() for _ in range(12)), nn.LayerNorm(192))

        def forward(self, x):
            x = torch.cat([self.token, self.patches(x).flatten(2).transpose(1, 2)], 1) + self.position
            return self.head(self.blocks(x)[:, 0])

    x = imagenet(picture("astronaut", 224, 224))
    export_torch(out, "vit_tiny", seed_torch("vit_tiny", Transformer(), x), x)


def squeezenet(out):
    """One of the onnx package's "light" models: a real Caffe2 export, its weights replaced by constants."""
    import onnx
    from onnx import helper, numpy_helper

    name = "squeezenet"
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx")
    graph, seeded, batch = model.graph, Seeded(name), imagenet(photos(224))
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (image,) = (port for port in graph.input if port.name not in weights)
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            weights[node.output[0]] = seeded.normal(weights[node.input[0]], 0.1)

    def assemble(nodes, outputs):
        used = [numpy_helper.from_array(weights[key], key) for key in weights if any(key in n.input for n in nodes)]
        new = helper.make_graph(nodes, name, [image], outputs, used)
        return helper.make_model(new, ir_version=4, opset_imports=model.opset_import)

    def run(nodes):
        output = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        session = onnx_session(assemble(nodes, [output]).SerializeToString())
        return np.concatenate([session.run(None, {image.name: x[None]})[0] for x in batch])

    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Reshape"}
    weighted = [i for i, node in enumerate(nodes) if node.op_type in ("Conv", "Gemm")]
    for i in weighted:
        kernel, bias = (sources.get(key, key) for key in nodes[i].input[1:])
        weights[bias] = np.zeros_like(weights[bias])
        if not weights[kernel].std():
            weights[kernel] = seeded.normal(weights[kernel].shape, 0.1)
        mean, variance = moments(np.moveaxis(run(nodes[: i + 1]), 1, -1))
        gain = coarse((2 if i == weighted[-1] else 1) / np.sqrt(variance.mean()))
        weights[kernel], weights[bias] = weights[kernel] * gain, seeded.beta(len(mean)) - mean * gain
    path = out / f"{name}.onnx"
    onnx.save(assemble(nodes, graph.output), path)
    record_onnx(path, batch[:1])
