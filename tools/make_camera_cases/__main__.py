"""Write the models, pictures and cases.json of tests/cases/cameras, whose README has the versions needed."""

import json
import math
import re
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from tools.make_camera_cases.exporting import described, export, infer, stripped
from tools.make_camera_cases.fitting import (
    COLOURS,
    alike,
    batch_loss,
    describe,
    fit,
    mask_picture,
    paint,
    pixels,
    views,
)
from tools.make_camera_cases.networks import PROTOTYPES, Anchored, AnchorFree, Classifier, Thing, TopK, Undecoded


class Folder:
    def __init__(self, path):
        self.path, self.rows = path, []
        torch.set_num_threads(1)

    def detector(self, name, build, things, names, save, *, lift=0, steps=350):
        """Fit `build()` to a picture of `things`, export it with `save`, and return the fields that its cases share.

        `lift` is added inside each score branch and taken off again. It costs float32 nothing, and fp16 the scores.
        """
        for attempt in range(6):
            seed = zlib.crc32(name.encode()) + attempt
            torch.manual_seed(seed)
            model = build()
            picture = paint(model.size, things, len(model.outputs) > 1, np.random.default_rng(seed))
            batch = torch.cat([pixels(view, model.takes_bytes) for view in views(picture)[:3]])
            for branch in model.score if lift else ():
                branch[1] = nn.Identity()
            fit(model, partial(batch_loss, model, batch, things), steps)
            for branch in model.score if lift else ():
                branch[1] = nn.SiLU()
                branch[0].bias.data += lift
                branch[2].bias.data -= lift * branch[2].weight.data.double().sum((1, 2, 3)).float()
            scale = 1 if model.takes_bytes else 255
            model.down[0][0].weight.data *= scale / 255
            proto = save(model)
            model.eval()

            def look(view, bgr=model.takes_bytes, scale=scale, model=model, proto=proto):
                return model.table(*infer(proto, pixels(view, bgr, scale)))

            found, *resized = (describe(look(view), names) for view in views(picture))
            mistaken = [
                describe(table, names)
                for table in (look(picture, not model.takes_bytes), look(picture, scale=256 - scale))
            ]
            if (
                len(found) == len(things)
                and all(alike(each, found) for each in resized)
                and not any(alike(each, found, 2, 0.08) for each in mistaken)
            ):
                break
        else:
            raise RuntimeError(f"{name} did not fit")
        onnx.checker.check_model(proto)
        onnx.save(proto, self.path / f"{name}.onnx")
        picture.save(self.path / f"{name}.png")
        fields = {"file": f"{name}.onnx", "picture": f"{name}.png", "classes": names, "detections": found}
        if len(model.outputs) > 1:
            mask_picture(look(picture), model.size).save(self.path / f"{name}_mask.png")
            fields["mask"] = f"{name}_mask.png"
        print(name, f"attempt {attempt}", flush=True)
        return fields

    def labels(self, name, names):
        (self.path / f"{name}.txt").write_text("".join(f"{each}\n" for each in names), encoding="utf-8")
        return ["--labels", f"{name}.txt"]

    def add(self, name, expect, about, *, args=(), **fields):
        self.rows.append({"name": name, "expect": expect, "about": about, "args": list(args), **fields})

    def check(self, name, status, about, fields):
        self.add(
            name, "check", about, args=["--scale", "255"], status=status, file=fields["file"], picture=fields["picture"]
        )

    def close(self):
        text = json.dumps(self.rows, indent=1)
        text = re.sub(r"\[[^\[\]{}]*\]", lambda found: re.sub(r"\n *", "", re.sub(r",\n *", ", ", found[0])), text)
        (self.path / "cases.json").write_text(text + "\n")


def ports(size, channels, endings, strides=(8, 16, 32), masks=False, points=0):
    """The blob's outputs. A name may have any of `endings`, which are joined by a bar."""
    found = {}
    for i, stride in enumerate(strides, 1):
        cells = [size[1] // stride, size[0] // stride]
        found[f"output{i}_({endings})" if "|" in endings else f"output{i}_{endings}"] = [1, channels, *cells]
        found |= {f"output{i}_masks": [1, PROTOTYPES, *cells]} if masks else {}
        found |= {f"kpt_output{i}": [1, 3 * points, math.prod(cells)]} if points else {}
    return found | ({"protos_output": [1, PROTOTYPES, size[1] // 4, size[0] // 4]} if masks else {})


def classifier(folder):
    torch.manual_seed(0)
    size, names = (96, 64), list(COLOURS)
    model = Classifier(size, len(names))
    pictures = [
        paint(size, [Thing(label, (20, 12, 70, 50), 0, 1)], False, np.random.default_rng(0))
        for label in range(len(names))
    ]
    batch = torch.cat([(pixels(picture, scale=1) - 127.5) / 127.5 for picture in pictures])
    wanted = torch.stack([torch.tensor([0.7, 0.2, 0.06, 0.03, 0.01]).roll(label) for label in range(len(names))])
    fit(model, lambda: -(wanted * model(batch).log()).sum(), 200)
    proto = export(model, 17)
    onnx.save(proto, folder.path / "classifier.onnx")
    pictures[2].save(folder.path / "classifier.png")
    folder.add(
        "classifier",
        "classes",
        "A classifier that ends in Softmax and wants RGB from -1 to 1.",
        args=[
            "--head",
            "classifier",
            *folder.labels("classifier", names),
            "--mean",
            "127.5",
            "--scale",
            "127.5",
            "--swap-rb",
        ],
        file="classifier.onnx",
        picture="classifier.png",
        classes=names,
        outputs={"probabilities": [1, len(names)]},
        scores=np.round(infer(proto, batch[2:3])[0].double().numpy(), 3).tolist(),
    )
    folder.add(
        "wrong_head",
        "error",
        "The classifier is no YOLO. The error names the output that is not one.",
        args=["--head", "yolo"],
        file="classifier.onnx",
        mentions=["yolo", "probabilities"],
    )


def main():
    folder, size, names = (
        Folder(Path(__file__).resolve().parents[2] / "tests" / "cases" / "cameras"),
        (128, 96),
        ["red", "green", "blue"],
    )
    things = [
        Thing(0, (8, 10, 38, 36), 0, 0.95),
        Thing(2, (62, 30, 122, 90), 2, 0.88),
        Thing(1, (6, 50, 50, 86), 1, 0.81),
        Thing(2, (70, 4, 100, 24), 0, 0.74),
    ]

    fields = folder.detector(
        "detect", lambda: AnchorFree(size, 3), things, names, lambda m: export(m, 18, described(m, names))
    )
    outputs = ports(size, 8, "yolov6r2")
    folder.add(
        "detect",
        "detections",
        "Anchor-free, as Ultralytics 8.4 exports v8 and 11 without simplifying.",
        outputs=outputs,
        **fields,
    )
    folder.check("check_sound", 0, "A sound YOLO.", fields)

    proto, others = stripped(onnx.load(folder.path / "detect.onnx")), ["fire engine", "tree, leafy", "baignoire à eau"]
    del proto.metadata_props[:]
    onnx.save(proto, folder.path / "detect_bare.onnx")
    renamed = [found | {"name": others[found["label"]]} for found in fields["detections"]]
    folder.add(
        "detect_bare",
        "detections",
        "The same graph with no metadata, and numbers for names.",
        args=folder.labels("detect_bare", others),
        outputs=outputs,
        **fields | {"file": "detect_bare.onnx", "classes": others, "detections": renamed},
    )
    folder.add(
        "wrong_labels",
        "error",
        "Five names for three classes.",
        args=["--labels", "classifier.txt"],
        file="detect.onnx",
        mentions=["5", "3"],
    )

    fields = folder.detector(
        "detect_joined",
        lambda: AnchorFree(size, 3, joined=True, folded=True),
        things,
        names,
        lambda m: export(m, 12, described(m, names)),
    )
    folder.add(
        "detect_joined",
        "detections",
        "As earlier Ultralytics releases export it: boxes and classes are joined for each level, and split "
        "after the levels are. Opset 12 puts Transposes around the Softmax.",
        outputs=outputs,
        **fields,
    )

    fields = folder.detector(
        "segment",
        lambda: AnchorFree(size, 3, masks=True),
        things,
        names,
        lambda m: export(m, 18, described(m, names, "segment")),
    )
    folder.add(
        "segment",
        "detections",
        "32 mask coefficients after the classes, and prototypes.",
        outputs=ports(size, 8, "yolov8", masks=True),
        **fields,
    )

    alone = [thing._replace(label=0) for thing in things[:3]]
    fields = folder.detector(
        "pose",
        lambda: AnchorFree(size, 1, points=5),
        alone,
        ["red"],
        lambda m: export(m, 18, described(m, ["red"], "pose")),
    )
    folder.add(
        "pose",
        "detections",
        "One class and five keypoints. The graph applies the sigmoid to the visibility, and the blob must not.",
        outputs=ports(size, 6, "yolov8", points=5),
        **fields,
    )

    anchors = [[[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59, 80]], [[116, 90], [90, 110], [70, 50]]]
    fields = folder.detector(
        "anchors",
        lambda: Anchored(size, 3, anchors),
        things,
        names,
        lambda m: export(m, 12, {"stride": 32, "names": dict(enumerate(names))}),
    )
    folder.add(
        "anchors",
        "detections",
        "As the YOLOv5 repository exports it. The anchors are only in the graph's constants.",
        outputs=ports(size, 24, "yolov5|yolov7"),
        **fields,
    )

    fields = folder.detector("undecoded", lambda: Undecoded(size, 3), things, names, lambda m: export(m, 11, bare=True))
    folder.add(
        "undecoded",
        "detections",
        "As YOLOX exports it: the boxes are left raw, and the model wants BGR from 0 to 255.",
        args=["--scale", "1", *folder.labels("undecoded", names)],
        outputs=ports(size, 8, "yolov6"),
        **fields,
    )

    classifier(folder)

    fields = folder.detector(
        "lost_scores",
        lambda: AnchorFree(size, 3),
        things,
        names,
        lambda m: export(m, 18, described(m, names)),
        lift=20000,
    )
    folder.check(
        "check_lost_scores",
        3,
        "The class logits are differences of numbers near 20000, so in fp16 the scores are wrong. The boxes are "
        "right, and hold nearly all of the output's norm.",
        fields,
    )

    fields = folder.detector(
        "top_k", lambda: TopK(size, 3), things, names, lambda m: export(m, 18, described(m, names))
    )
    folder.check(
        "check_top_k",
        0,
        "An end-to-end head, as in v10 and 26. Four of its 100 rows are detections; the others nearly tie, so fp16 "
        "changes which they are and their order.",
        fields,
    )
    folder.close()


if __name__ == "__main__":
    main()
