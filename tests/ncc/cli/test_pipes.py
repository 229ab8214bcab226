"""A pipe can be read only once, and may hold a model or a blob."""

import os
import threading

import pytest

import ncc
from ncc.cli.legacy import check_main, profile_main


@pytest.fixture
def pipe_of(tmp_path):
    def pipe_of(content):
        os.mkfifo(pipe := tmp_path / "pipe")
        threading.Thread(target=pipe.write_bytes, args=(content,), daemon=True).start()
        return pipe

    return pipe_of


@pytest.mark.parametrize("is_blob", [True, False], ids=["blob", "model"])
@pytest.mark.parametrize(
    "words", [["estimate"], ["inspect"], ["profile", "--device", "sim"], ["run", "--device", "sim"]], ids=lambda w: w[0]
)
def test_a_pipe_gives_what_a_file_of_the_same_name_does(run, convnet, tmp_path, pipe_of, words, is_blob):
    content = bytes(ncc.compile(convnet)) if is_blob else convnet.read_bytes()
    (file := tmp_path / ("blob" if is_blob else "model")).write_bytes(content)

    outcome = run(*words, pipe_of(content))

    assert outcome.status == 0 and outcome == run(*words, file)


def test_a_blob_on_a_pipe_is_not_compiled_again(run, convnet, pipe_of):
    status, _, errors = run("compile", pipe_of(bytes(ncc.compile(convnet))))

    assert status == 1 and "is a compiled blob" in errors


def test_a_pipe_past_the_limit_is_refused(run, pipe_of, monkeypatch):
    monkeypatch.setattr("ncc.blob.MAX_FILE_BYTES", 100)

    assert "limit of 100 bytes" in run("inspect", pipe_of(bytes(101))).err


@pytest.mark.parametrize("output", ["m.blob", "m.superblob"])
def test_a_model_that_does_not_fit_is_not_read_twice(run, convnet, pipe_of, output):
    status, _, errors = run("compile", pipe_of(convnet.read_bytes()), "--memory", "12kB", "-o", output)

    assert status == 3 and "is the largest input" in errors


@pytest.mark.parametrize(("command", "words"), [(check_main, ["-S", "2"]), (profile_main, ["--device", "sim"])])
def test_ncsdks_commands_take_a_pipe(run, convnet, pipe_of, command, words):
    assert command([str(pipe_of(convnet.read_bytes())), *words]) == 0
