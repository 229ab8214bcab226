"""The XML of an IR."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.model_file import MODEL_ORDER_KEY, OWN_SCALE_KEY, ModelFile

KIND = "an OpenVINO IR"
_VERSIONS = ("10", "11")


def read_document(file: ModelFile) -> Element:
    """Return the `<net>` of an IR in a version that ncc reads."""
    text = file.text()
    if text.count("<") > limits.MAX_XML_TAGS:
        raise ModelError(f"{file.name} has more XML tags than the limit of {limits.MAX_XML_TAGS:,}")
    net = _parse(file, text)
    if net.tag != "net":
        raise ModelError(f"{file.name} is XML, but not {KIND}")
    version = net.get("version", "").strip()
    if version not in _VERSIONS:
        raise ModelError(
            f"{file.name} is {KIND} of version {printable(version[:20]) or 'unknown'}, and ncc reads 10 and 11",
            fix="compile the model that it was made from, or take the IR of OpenVINO 2020 or later",
        )
    return net


def year_of(net: Element) -> int:
    """Return the year of the release of OpenVINO that wrote the file, or 0."""
    release = net.find("rt_info/Runtime_version")
    found = re.match(r"20[0-9]{2}", "" if release is None else release.get("value", ""))
    return int(found[0]) if found else 0


def metadata_of(net: Element) -> dict[str, str]:
    """Return what the model's maker recorded, such as the metadata of the ONNX model that it was made from."""
    entries = (entry for group in ("model_info", "framework") for entry in net.iterfind(f"rt_info/{group}/*[@value]"))
    found = {entry.get("name", entry.tag): entry.attrib["value"] for entry in entries}
    paths = "meta_data/cli_parameters/*", "rt_info/conversion_parameters/*"
    settings = {entry.tag: entry.get("value", "") for path in paths for entry in net.iterfind(path)}
    # A model from Caffe wants BGR, and so does one from elsewhere with its colours reversed.
    if (settings.get("framework") == "caffe") != (settings.get("reverse_input_channels") == "True"):
        found[MODEL_ORDER_KEY] = "bgr"
    if any(re.search("[0-9]", settings.get(key, "")) for key in ("scale", "scale_values", "mean_values")):
        found[OWN_SCALE_KEY] = "true"
    return found


def _parse(file: ModelFile, text: str) -> Element:
    """Expat itself stops at a handler's error, where ElementTree would go on to expand a document type's entities."""

    def refuse_doctype(*_: object) -> None:
        raise ModelError(f"{file.name} has a DOCTYPE, which no OpenVINO IR has", fix="delete it, and its entities")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    document = text.lstrip()
    try:
        parser.Parse(document, True)
    except expat.ExpatError as error:
        line = error.lineno + text.count("\n", 0, len(text) - len(document))
        raise file.damaged(KIND, f"{expat.ErrorString(error.code)}, in line {line}") from None
    return builder.close()
