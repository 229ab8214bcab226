"""Keyword options, checked and sorted into what each step of the pipeline takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ncc.backends.myriad.cost.prices import prices_for
from ncc.backends.myriad.format import DataType
from ncc.backends.myriad.targets import Target, resolve_target
from ncc.compiler.errors import UsageError, printable
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.graph import PortType
from ncc.compiler.ops import NmsReach
from ncc.compiler.packing import EXACT_INTEGERS
from ncc.compiler.records import frozen
from ncc.keywords import OPTIONS, InputOrder, Resize, option_name
from ncc.option_forms import UNNAMED, Unfit
from ncc.passes import PassOptions
from ncc.passes.input_steps import Preprocessing


@frozen
class Options:
    """`given` holds the keywords that are not None, each as its form's `check` returns it."""

    given: dict[str, Any]
    request: ImportRequest
    preprocessing: Preprocessing
    passes: PassOptions
    target: Target
    input_order: InputOrder | None
    resize: Resize | None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        given = checked(keywords)
        if "labels" in given and given.get("head") == "none":
            raise UsageError("--labels names the classes of a head, and --head none leaves the model without one")
        target = resolve_target(
            given.get("target", "ncs2"), *(given.get(keyword) for keyword in ("shaves", "slices", "streams", "memory"))
        )
        if "output_type" in given and (DataType.S32, DataType.U8) not in target.chip.format.conversions:
            raise UsageError(f"--target {target.name} has no stage that writes bytes, so it takes no --output-type u8")
        passes = PassOptions(prices_for(target), upsample_by_pad_add=_lowers_upsample(given))
        pixels = _with_preset(given, target)
        order, resize = pixels.get("input_order"), pixels.get("resize")
        return cls(given, _request(given), _preprocessing(pixels, target), passes, target, order, resize)

    @property
    def head(self) -> str:
        """The choice of `--head`. Names are of no use without a head, so `--labels` asks for one."""
        return self.given.get("head", "auto" if "labels" in self.given else "none")

    def changed(self, changes: Mapping[str, Any]) -> Options:
        """Return the options for a trial, which dumps nothing."""
        return Options.of({**self.given, **changes, "dump_passes": None})


def checked(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that are not None, in their checked forms."""
    given = {}
    for keyword, value in keywords.items():
        if keyword not in OPTIONS:
            raise _unknown(keyword)
        if value is not None:
            try:
                given[keyword] = OPTIONS[keyword].form.check(value)
            except Unfit as unfit:
                raise _wrong(keyword, unfit.value, unfit.wanted) from None
    return given


def _unknown(keyword: str) -> TypeError:
    import difflib

    near = difflib.get_close_matches(keyword, OPTIONS, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(OPTIONS)}"
    return TypeError(f"unknown option {keyword!r}; {hint}")


def _wrong(keyword: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{option_name(keyword)} must be {wanted}, not {printable(repr(value)[:80])}")


def _request(given: Mapping[str, Any]) -> ImportRequest:
    return ImportRequest(
        inputs=given.get("inputs", ()),
        outputs=given.get("outputs", ()),
        input_shapes=given.get("input_shapes", {}),
        image_size=given.get("input_size"),
        fixed=given.get("set", {}),
        nms_reach=_nms_reach(given),
    )


def _with_preset(given: dict[str, Any], target: Target) -> dict[str, Any]:
    """Fill in what `--preprocess` sets and the user does not. It knows the model's order, so the swap follows."""
    if "preprocess" not in given:
        return given
    preset = given["preprocess"]
    other_order = "bgr" if preset.order == "rgb" else "rgb"
    if "swap_rb" in given:
        order = other_order if given["swap_rb"] else preset.order
    else:
        order = given.get("input_order", "bgr" if target.name == "oak" else preset.order)
    implied = {"mean": preset.mean or None, "scale": preset.scale or None, "resize": preset.resize}
    filled = checked({**implied, "input_order": order, "swap_rb": order != preset.order})
    return (
        filled | given | {key: filled[key] | given[key] for key in ("mean", "scale") if key in filled and key in given}
    )


def _preprocessing(given: Mapping[str, Any], target: Target) -> Preprocessing:
    types, means, scales = (given.get(keyword, {}) for keyword in ("input_type", "mean", "scale"))

    def steps(name: str) -> Preprocessing:
        return Preprocessing(
            PortType(types[name]) if name in types else None, None, means.get(name, ()), scales.get(name, ())
        )

    return replace(
        steps(UNNAMED),
        layout=given.get("input_layout"),
        swap_rb=given.get("swap_rb", False),
        image_defaults=target.name == "oak",
        named={name: steps(name) for name in types | means | scales if name != UNNAMED},
    )


def _nms_reach(given: Mapping[str, Any]) -> NmsReach:
    candidates = given.get("nms_candidates")
    if candidates and candidates > EXACT_INTEGERS:
        raise _wrong("nms_candidates", candidates, f"at most {EXACT_INTEGERS}, which is as far as fp16 counts")
    return NmsReach(candidates, given.get("nms_rounds"))


def _lowers_upsample(given: Mapping[str, Any]) -> bool:
    forms = given.get("lower", {})
    for op, form in forms.items():
        if (op, form) != ("upsample", "pad-add"):
            raise _wrong("lower", f"{op}={form}", "upsample=pad-add")
    return bool(forms)
