"""Matching the user's request to a model: tensor names, open dimensions and fixed values."""

from __future__ import annotations

import math
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, UsageError, printable, quoted
from ncc.compiler.frontends.importing.refusals import listed
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import OpenShape, TensorSummary
from ncc.compiler.graph import Array, DType, Shape

_IMPORT_PREFIX = "import/"  # what tf.import_graph_def adds, and so what TensorBoard shows
_SHAPE_FIX = "give the shape in the model's own layout, for example "
_MAX_COMPARED = 20_000  # names; difflib is slow


def resolve_request(
    request: ImportRequest, names: Collection[str], inputs: Sequence[str], outputs: Sequence[str]
) -> ImportRequest:
    """Return the request with each name spelt as in `names`, which holds every tensor of the model.

    `inputs` and `outputs` are the model's own, and are offered when a name is unknown.
    """

    def resolve_all(typed_names: Collection[str], option: str, role: str, offered: Sequence[str]) -> list[str]:
        found = [_resolve(typed, names, option, role, offered) if typed else typed for typed in typed_names]
        for position, name in enumerate(found):
            if not name and option != "--input-shape":
                raise UsageError(f"{option} needs the name of a tensor")
            if name in found[:position]:
                raise UsageError(f"{option} names {quoted(name)} twice")
        return found

    shaped = resolve_all(request.input_shapes, "--input-shape", "inputs", inputs)
    fixed = resolve_all(request.fixed, "--set", "inputs", inputs)
    cut = resolve_all(request.inputs, "-in", "inputs", inputs)
    if both := [name for name in cut if name in fixed]:
        raise UsageError(f"{quoted(both[0])} is named by both -in and --set")
    return replace(
        request,
        inputs=tuple(cut),
        outputs=tuple(resolve_all(request.outputs, "-on", "outputs", outputs)),
        input_shapes=dict(zip(shaped, request.input_shapes.values())),
        fixed=dict(zip(fixed, request.fixed.values())),
    )


def input_shapes(
    request: ImportRequest, ports: Mapping[str, TensorSummary], channels_last: Collection[str] = ()
) -> dict[str, Shape]:
    """Return a static shape for each input, given a resolved request and what the file declares for the inputs."""
    asked = requested_shapes(request, {name: port.shape for name, port in ports.items()}, channels_last)
    shapes, errors = {}, []
    for name, shape in _with_named_sizes(asked, ports).items():
        try:
            shapes[name] = closed_shape(name, shape, name in channels_last)
        except ModelError as error:
            errors.append(error)
    if errors:
        raise joined_errors(errors)
    return shapes


def requested_shapes(
    request: ImportRequest, declared: Mapping[str, OpenShape], channels_last: Collection[str]
) -> dict[str, OpenShape]:
    """Let the user's shapes override the file's. `channels_last` names the inputs that `-is` treats as NHWC."""
    given = dict(request.input_shapes)
    if "" in given:
        if len(declared) != 1:
            raise ModelError(
                f"--input-shape has no name, and the model has {len(declared)} inputs: {listed(declared)}",
                fix="write --input-shape NAME=SHAPE for each input that needs it",
            )
        given.setdefault(next(iter(declared)), given.pop(""))
    if strangers := [name for name in given if name not in declared]:
        raise ModelError(
            f"--input-shape names {quoted(strangers[0])}, which is not an input; the inputs are {listed(declared)}",
            fix=f"to start the graph there, add -in {_word(strangers[0])}",
        )
    images = [
        name
        for name, shape in declared.items()
        if name not in given and (shape is None or len(shape) == 4 or (name in channels_last and _is_bare_image(shape)))
    ]
    if request.image_size and not images:
        raise ModelError("-is sets the size of an image, but no input of rank 4 is left for it", fix="leave out -is")

    shapes = {}
    for name, shape in declared.items():
        if name in given:
            if shape is not None and len(shape) != len(given[name]):
                raise ModelError(
                    f"input {quoted(name)} has the shape {format_shape(shape)}, "
                    f"but --input-shape gives {format_shape(given[name])}, which has another rank"
                )
            shape = given[name]
        elif request.image_size and name in images:
            shape = _with_image_size(shape, request.image_size, name in channels_last)
        shapes[name] = shape
    return shapes


def fixed_value(name: str, value: Array, shape: OpenShape, dtype: DType | None) -> Array:
    """Return the `--set` value of a tensor in its declared type and shape. One number fills the whole tensor."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"--set gives {quoted(name)} a value that is not a number, true or false")
    dtype = dtype or DType.of(array.dtype)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy)
    if dtype is not DType.FLOAT and not np.array_equal(cast, array):
        raise ModelError(f"{quoted(name)} is of type {dtype.value}, which cannot hold the value that --set gives it")
    if shape is None:
        return cast
    if cast.ndim == len(shape) and all(want in (None, have) for want, have in zip(shape, cast.shape)):
        return cast
    dims = [1 if dim is None else dim for dim in shape]
    if cast.size == math.prod(dims):
        return cast.reshape(dims)
    if cast.size == 1 and len(dims) <= limits.MAX_TENSOR_RANK and math.prod(dims) <= limits.MAX_FOLDED_ELEMENTS:
        return np.broadcast_to(cast.reshape(()), dims)
    raise ModelError(f"{quoted(name)} has the shape {format_shape(shape)}, but --set gives it {cast.size} value(s)")


def idle_input(name: str) -> ModelError:
    return ModelError(f"-in names {quoted(name)}, which the outputs do not depend on")


def format_shape(shape: OpenShape) -> str:
    return "unknown" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def _resolve(typed: str, names: Collection[str], option: str, role: str, offered: Sequence[str]) -> str:
    for stem in (typed, typed.removesuffix(":0")):
        for spelling in (stem, stem.removeprefix(_IMPORT_PREFIX), _IMPORT_PREFIX + stem, stem + ":0"):
            if spelling in names:
                return spelling
    message = f"{option} names {quoted(typed)}, but the model has no such tensor"
    if offered:
        message += f"; its {role} are {listed(offered)}"
    similar = _similar(typed.removesuffix(":0").removeprefix(_IMPORT_PREFIX), [*offered, *names])
    raise ModelError(message, fix=f"did you mean {' or '.join(map(quoted, similar))}?" if similar else None)


def _similar(typed: str, names: Sequence[str]) -> list[str]:
    """Prefer names that differ only in case or in their scope, then near misses."""
    import difflib

    wanted = typed.lower()
    candidates = list(dict.fromkeys(names))
    scoped = [name for name in candidates if f"/{name.lower()}".endswith(f"/{wanted}")]
    short = [name for name in candidates[:_MAX_COMPARED] if len(name) <= 200]
    return scoped[:3] or difflib.get_close_matches(typed, short, cutoff=0.65)


def _is_bare_image(shape: OpenShape) -> bool:
    """Whether this is one picture of any size, with no batch axis, as an image decoder gives it."""
    return shape == (None, None, 3)


def _with_image_size(shape: OpenShape, size: tuple[int, int], channels_last: bool) -> OpenShape:
    width, height = size
    if _is_bare_image(shape):
        return (height, width, 3)
    batch, *rest = shape or (None,) * 4
    channels = rest[-1 if channels_last else 0] or 3
    return (batch, height, width, channels) if channels_last else (batch, channels, height, width)


def closed_shape(name: str, shape: OpenShape, channels_last: bool) -> Shape:
    """An open batch is 1. Any other open dimension is the user's to give."""
    if shape is not None and None not in shape[1:]:
        dims = tuple(1 if dim is None else dim for dim in shape)
        if min(dims, default=1) < 1:
            raise ModelError(f"input {quoted(name)} has the shape {format_shape(shape)}, which holds no elements")
        return dims
    image = (1, 224, 224, 3) if channels_last else (1, 3, 224, 224)
    usual = image if shape is None or len(shape) == 4 else (1, *[128] * (len(shape) - 1))
    if channels_last and _is_bare_image(shape):
        usual = image[1:]
    example = ",".join(str(dim or default) for dim, default in zip(shape or usual, usual))
    state = "no shape in the file" if shape is None else f"the shape {format_shape(shape)}"
    raise ModelError(
        f"input {quoted(name)} has {state}, and a blob needs every size fixed",
        fix=f"{_SHAPE_FIX}--input-shape {_word(f'{name}={example}')}",
    )


def _word(text: str) -> str:
    return shlex.quote(printable(text))


def joined_errors(errors: Sequence[ModelError]) -> ModelError:
    """Name every input in one error, with one line of options that mends them all."""
    if len(errors) == 1:
        return errors[0]
    examples = [fix.removeprefix(_SHAPE_FIX) for error in errors if (fix := error.fix or "").startswith(_SHAPE_FIX)]
    return ModelError(
        "\n  ".join(error.message for error in errors), fix=_SHAPE_FIX + " ".join(examples) if examples else None
    )


def _with_named_sizes(shapes: Mapping[str, OpenShape], ports: Mapping[str, TensorSummary]) -> dict[str, OpenShape]:
    """Dimensions with one name have one size: the one that is given for any of them, or 1 for a batch."""
    given: dict[str, set[int]] = {}
    batches, vague = set[str](), set[str]()
    for name, shape in shapes.items():
        labels = ports[name].size_names
        for label, size in zip(labels, shape or ()):
            given.setdefault(label, set()).update([size] if size else [])
        batches.update(labels[:1])
        vague.update(label for label in labels[1:] if label == labels[0])  # such as "N" for all that is open

    def size_of(label: str) -> int | None:
        sizes = given[label] or ({1} if label in batches and label not in vague else set())
        return min(sizes) if label and len(sizes) == 1 else None

    return {
        name: tuple(size or size_of(label) for size, label in zip(shape, ports[name].size_names))
        if shape and ports[name].size_names
        else shape
        for name, shape in shapes.items()
    }
