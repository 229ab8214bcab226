"""Builds three networks outside the benchmark set, to show whether the gains on that set carry over.

They are torchvision's GoogLeNet, RegNetY-800MF and LR-ASPP on MobileNetV3, with seeded weights, and were chosen before
either compiler saw them. Run this in the environment that `python -m tools.make_zoo --help` describes, with
torchvision==0.28.0 added.
"""

import argparse
from pathlib import Path

from tools.make_zoo.exporting import export_torch, seed_torch
from tools.make_zoo.pictures import imagenet, photos


def networks():
    """Each network's name, module and picture size."""
    from torchvision import models

    segmenter = models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    segmenter.register_forward_hook(lambda module, inputs, outputs: outputs["out"])
    return [
        ("googlenet", models.googlenet(aux_logits=False, init_weights=False), 224),
        ("regnet_y_800mf", models.regnet_y_800mf(), 224),
        ("lraspp_mobilenet_v3", segmenter, 320),
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.make_held_out", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUTDIR")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    for name, model, size in networks():
        batch = imagenet(photos(size))
        export_torch(out, name, seed_torch(name, model, batch), batch[:1])
        print(name, flush=True)


if __name__ == "__main__":
    main()
