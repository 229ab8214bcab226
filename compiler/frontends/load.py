"""Loading a model by its path alone."""

from pathlib import Path

from ncc.compiler.frontends import formats
from ncc.compiler.frontends.model_file import LoadedModel
from ncc.compiler.frontends.request import ImportRequest
from ncc.compiler.frontends.summary import ModelSummary


def load_model(path: Path, request: ImportRequest) -> LoadedModel:
    return formats.load_model(formats.open_model(path), request)


def describe_model(path: Path) -> ModelSummary:
    return formats.describe_model(formats.open_model(path))
