"""Compiling to the kind of file that a name asks for: a blob, a superblob or an NN Archive."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ncc.backends.myriad.format.superblob import BASE_SHAVES, SHAVE_COUNTS, encode_superblob
from ncc.backends.myriad.lowering import Lowered
from ncc.blob import rereadable
from ncc.compiler.errors import UsageError, printable
from ncc.compiling import compile_model, fitting
from ncc.keywords import option_name
from ncc.options import Options
from ncc.pipeline import Compiled, Exported, Pipeline, Progress, Source, collector_paused, quietly

_SUPERBLOB = ".superblob"
_ARCHIVES = (".tar.xz", ".tar.gz", ".tar")
_OTHER_ARCHIVES = (".tgz", ".txz", ".xz", ".gz", ".bz2", ".zip")


def export_model(source: Source, keywords: Mapping[str, Any], output: Path, progress: Progress = quietly) -> Exported:
    """An archive holds a superblob, unless the user chose the SHAVEs."""
    name = output.name.lower()
    ending = next((ending for ending in (*_ARCHIVES, _SUPERBLOB) if name.endswith(ending)), "")
    if not ending and name.endswith(_OTHER_ARCHIVES):
        raise UsageError(
            f"DepthAI would not take {printable(output.name)} for an archive",
            fix=f"end the name in {', '.join(_ARCHIVES)}, {_SUPERBLOB} or .blob",
        )
    options = _camera_options(keywords, ending) if ending else Options.of(keywords)
    is_superblob = bool(ending) and not options.given.keys() & {"shaves", "slices"}
    if is_superblob:
        content, compiled = _superblob(source, options, progress)
    else:
        compiled = compile_model(source, options, progress)
        content = bytes(compiled.blob)
    if ending in _ARCHIVES:
        from ncc.depthai.archive import COMPRESSORS, archive_bytes

        progress("Packing the archive")
        model_name = source.stem if isinstance(source, Path) else "model"
        member_suffix = _SUPERBLOB if is_superblob else ".blob"
        content = COMPRESSORS[ending](archive_bytes(printable(model_name), member_suffix, content, compiled.blob))
    return Exported(content, compiled, options, is_superblob)


def _camera_options(keywords: Mapping[str, Any], ending: str) -> Options:
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    options = Options.of({"target": "oak", "head": "auto" if ending in _ARCHIVES else None} | given)
    if options.target.name != "oak":
        raise UsageError(f"a {ending} file is for OAK cameras", fix="give --target oak, or write a .blob")
    if ending == _SUPERBLOB and (chosen := [keyword for keyword in ("shaves", "slices") if keyword in given]):
        raise UsageError(f"a superblob has every count of SHAVEs, so {option_name(chosen[0])} cannot change it")
    return options


@collector_paused()
def _superblob(source: Source, options: Options, progress: Progress) -> tuple[bytes, Compiled]:
    """Load, optimise and lower once, and plan for each count of SHAVEs."""
    source, steps = rereadable(source), Pipeline(options, progress)
    optimized = steps.optimize(steps.load(steps.open(source)))
    compiled: dict[int, Compiled] = {}
    lowered: dict[bool, Lowered] = {}

    def blob_for(shaves: int) -> bytes:
        progress(f"Compiling for {shaves} of {SHAVE_COUNTS[-1]} SHAVEs")
        streams = options.given.get("streams")
        share = {"shaves": shaves, "streams": streams and min(streams, SHAVE_COUNTS[-1] // shaves)}
        each = Pipeline(options.changed(share))
        result = each.emit(fitting(each.plan(optimized, kept=lowered), source, each))
        if shaves == BASE_SHAVES:
            compiled[shaves] = result
        return bytes(result.blob)

    return encode_superblob(blob_for), compiled[BASE_SHAVES]
