"""What a blob will say of its inputs, worked out from the model and the options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ncc.backends.myriad.format import NHWC, order_name, plain_order
from ncc.backends.myriad.format.description import ColourOrder, Description, InputDescription
from ncc.compiler.errors import ModelError
from ncc.compiler.frontends.model_file import MODEL_ORDER_KEY
from ncc.compiler.graph import DType, Graph, PortType
from ncc.compiler.graph import Port as GraphPort
from ncc.keywords import option_name
from ncc.options import Options
from ncc.passes.input_steps import assign_steps, is_signed_picture
from ncc.presets import Preset
from ncc.runtime.pictures import geometry_of
from ncc.runtime.ports import Port


def suited_to(model: Graph, options: Options, habits: Preset | None) -> Options:
    """Feed the model by its family's `habits` unless the user named a preset, and swap no colours that it lacks."""
    if habits and "preprocess" not in options.given:
        # Beside habits, which are only usual, --swap-rb keeps its meaning on a camera: the model wants RGB.
        wants_rgb = options.given.get("swap_rb") and options.target.name == "oak"
        options = options.changed({"preprocess": habits._replace(order="rgb") if wants_rgb else habits})
    has_colour = any((geometry := geometry_of(host_port(port))) and geometry.channels == 3 for port in model.inputs)
    is_implied = options.preprocessing.swap_rb and "swap_rb" not in options.given
    return options.changed({"swap_rb": False}) if is_implied and not has_colour else options


def describe_inputs(model: Graph, metadata: Mapping[str, str], options: Options) -> dict[str, InputDescription]:
    """`model` is the graph before preprocessing. Inputs of which there is nothing to say are left out."""
    assigned = assign_steps(model, options.preprocessing)
    plain = [port for port, steps in assigned.items() if steps.input_type not in (PortType.U16, PortType.S32)]
    channels = {port: geometry.channels for port in plain if (geometry := geometry_of(host_port(port)))}
    is_asked = bool(options.input_order or options.resize)
    pictures = [port for port in channels if port.value.rank == 4] or list(channels) * is_asked
    if is_asked and not pictures:
        keyword = next(each for each in ("preprocess", "input_order", "resize") if each in options.given)
        found = ", ".join(str(host_port(port)) for port in model.inputs) or "no input"
        raise ModelError(f"{option_name(keyword)} needs a picture, and the model has {found}", fix="leave it out")

    described = {
        port.name: InputDescription(
            _order(steps.swap_rb, metadata, options) if port in pictures and channels[port] > 1 else None,
            (options.resize or "stretch") if port in pictures else None,
            steps.swap_rb,
            steps.mean,
            steps.scale,
            port.value.dtype is DType.BOOL,
            byte_pairs=steps.input_type is PortType.U16,
            whole_floats=steps.input_type is PortType.S32,
            rounding=None if steps.rounding == "truncate" else steps.rounding,
            signed_bytes=is_signed_picture(port) and not steps.input_type,
        )
        for port, steps in assigned.items()
    }
    return {name: each for name, each in described.items() if each != InputDescription()}


def with_input_limits(description: Description, lowered: Graph) -> Description:
    limited = {
        port.name: replace(description.input(port.name), limit=port.limit) for port in lowered.inputs if port.limit
    }
    return replace(description, inputs={**description.inputs, **limited})


def host_port(port: GraphPort) -> Port:
    """Return a graph's port as a host that has no blob yet must feed it."""
    shape = port.value.shape or (1,)
    order = NHWC if port.channels_last and len(shape) == 4 else plain_order(len(shape))
    return Port(port.name, shape, port.value.dtype.numpy, order_name(order))


def is_order_assumed(metadata: Mapping[str, str], options: Options) -> bool:
    """Whether `--swap-rb` leaves open which of the model and the host has BGR."""
    return not (options.input_order or MODEL_ORDER_KEY in metadata or options.target.name == "oak")


def _order(is_swapped: bool, metadata: Mapping[str, str], options: Options) -> ColourOrder:
    if options.input_order:
        return options.input_order
    if metadata.get(MODEL_ORDER_KEY) == "bgr":
        return "rgb" if is_swapped else "bgr"
    return "bgr" if is_swapped and options.target.name == "oak" else "rgb"
