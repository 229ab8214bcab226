"""The public API and the flags of every command, pinned in public_surface.txt. Users' scripts rely on all of it.

After a change that is meant, rewrite the file with:  python -m tests.test_public_surface
"""

import argparse
import dataclasses
import inspect
from pathlib import Path

import ncc
import ncc.runtime
from ncc.backends.myriad.ddr import Ddr
from ncc.cli import build_parser, legacy
from ncc.keywords import Keywords
from ncc.reports import check, estimate, inspection, layers, precision, suggestions, unsupported

SNAPSHOT = Path(__file__).with_name("public_surface.txt")

# Calls return these, and their fields are the keys of `--json`.
REPORTS = [
    *(estimate.Estimate, estimate.Resources, Ddr, suggestions.Suggestion, unsupported.Unsupported),
    *(layers.Layer, layers.ScratchPeak, layers.Tensor, check.Check, check.OutputError, precision.LayerTrouble),
    *(inspection.ModelInspection, inspection.BlobInspection, inspection.BlobPortFacts),
]


def signature(function):
    """Leave out the annotations, whose spelling is no part of the interface."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def fields(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.repr]
    return getattr(cls, "_fields", ())


def members(cls):
    yield from fields(cls)
    ours = {name for base in cls.__mro__ if base.__module__.startswith("ncc") for name in vars(base)}
    for name in sorted(ours):
        member = inspect.getattr_static(cls, name)
        if not name.startswith("_") or name in ("__bytes__", "__len__", "__enter__"):
            if isinstance(member, property):
                yield name
            elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                yield name + signature(getattr(cls, name))


def api_lines():
    for module in (ncc, ncc.runtime):
        for name in module.__all__:
            item, title = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(item):
                yield title + (signature(item) if callable(item) else "")
            elif issubclass(item, Exception):
                yield f"{title}({item.__base__.__name__}): exit status {item.exit_status}"
            else:
                yield from [title, *(f"    {member}" for member in members(item))]
    yield from ["options", *(f"    {keyword}" for keyword in Keywords.__annotations__)]
    for report in REPORTS:
        names = members(report) if report in (estimate.Estimate, check.Check) else fields(report)
        yield from [f"report {report.__name__}", *(f"    {name}" for name in names)]


def command_lines(title, parser):
    yield title
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from command_lines(f"{title} {name}", command)
        elif "--help" not in action.option_strings and action.help != argparse.SUPPRESS:
            facts = [
                " ".join(action.option_strings) or action.metavar or action.dest,
                f"takes {1 if action.nargs is None else action.nargs}",
                action.choices and "|".join(map(str, action.choices)),
                isinstance(action, argparse._AppendAction) and "repeatable",
                action.required and "required",
                action.default not in (None, False, "", argparse.SUPPRESS) and f"default {action.default}",
            ]
            yield "    " + ", ".join(filter(None, facts))


def surface():
    parsers = [build_parser(), legacy.compile_parser(), legacy.check_parser(), legacy.profile_parser()]
    flags = [line for parser in parsers for line in command_lines(f"$ {parser.prog}", parser)]
    return "\n".join([*api_lines(), *flags, ""])


def test_the_public_surface_is_unchanged():
    assert surface().splitlines() == SNAPSHOT.read_text(encoding="utf-8").splitlines(), __doc__


if __name__ == "__main__":
    SNAPSHOT.write_text(surface(), encoding="utf-8")
