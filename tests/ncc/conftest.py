from typing import NamedTuple

import pytest

from ncc.cli import main
from tests.ncc import models


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the `ncc` command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return Outcome(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def convnet(tmp_path_factory):
    return models.convnet(tmp_path_factory.mktemp("models") / "convnet.onnx")
