"""Giving a PyTorch module seeded weights, and exporting it to ONNX."""

import warnings

from tools.make_zoo.recording import record_onnx
from tools.make_zoo.weights import CENTRE, Seeded, moments


def seed_torch(name, model, batch):
    """Seed every trainable weight, then set each batch norm from what reaches it."""
    import torch
    from torch import nn

    def fill(tensor, values):
        tensor.data.copy_(torch.from_numpy(values))

    def fit(module, inputs):
        mean, variance = moments(inputs[0].permute(0, 2, 3, 1).numpy())
        fill(module.running_mean, mean)
        fill(module.running_var, variance)

    seeded, hooks = Seeded(name), []
    for module in model.modules():
        if isinstance(module, (nn.BatchNorm2d, nn.LayerNorm)):
            batch_norm = isinstance(module, nn.BatchNorm2d)
            fill(module.weight, seeded.gamma(len(module.weight)))
            fill(module.bias, seeded.beta(len(module.bias), CENTRE if batch_norm else 0))
            hooks += [module.register_forward_pre_hook(fit)] if batch_norm else []
            continue
        for key, weight in module.named_parameters(recurse=False):
            fan_in = weight[0].numel() if key == "weight" else 100
            fill(weight, seeded.kernel(weight.shape, fan_in))
    with torch.no_grad():
        model.eval()(torch.from_numpy(batch))
    for hook in hooks:
        hook.remove()
    return model


def export_torch(out, name, model, x, opset=12):
    import torch

    path = out / f"{name}.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ports = {"input_names": ["input"], "output_names": ["output"]}
        torch.onnx.export(model.eval(), (torch.from_numpy(x),), path, opset_version=opset, dynamo=False, **ports)
    record_onnx(path, x)
