"""The habits of the command: statuses, streams, files and failures."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import ncc
from ncc import pipeline
from ncc.cli import _COMMANDS, build_parser
from tests.folders import DATA
from tests.ncc import models

HOSTILE = "<script>alert(1)</script>\x1b[31m\x07[bold]\n{{7*7}}"


def test_compile_writes_the_blob_here_and_describes_it(run, convnet):
    outcome = run(
        "compile", convnet, "--input-type=u8", "--input-layout", "interleaved", "--mean", "-1,2,3", "--scale", 4
    )

    expected = ncc.compile(convnet, input_type="u8", input_layout="interleaved", mean=(-1, 2, 3), scale=4)
    assert (outcome.status, outcome.err) == (0, "")
    assert Path("convnet.blob").read_bytes() == bytes(expected)
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert "input image [1, 16, 24, 3] u8 interleaved (NHWC)" in lines
    assert "output last [1, 2, 16, 24] fp16 planar (NCHW)" in lines
    assert "(x - [-1, 2, 3]) / 4" in outcome.out


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-in=relu0 -on middle -on last", {"inputs": ["relu0"], "outputs": ["middle", "last"]}),
        ("--input-shape image=1,3,8,6", {"input_size": (6, 8)}),
        ("--input-shape [1,3,8,6]", {"input_size": (6, 8)}),
        ("--input-shape image=1,3,9,9 --input-shape image=1x3x8x6", {"input_size": (6, 8)}),
        ("-is 6 8", {"input_shapes": {"image": (1, 3, 8, 6)}}),
        ("-s 3 --slices 4 --streams 3 --swap-rb", {"shaves": 3, "slices": 4, "streams": 3, "swap_rb": True}),
    ],
)
def test_flags_mean_what_the_keywords_do(run, convnet, flags, options):
    assert run("compile", *flags.split(), convnet, "-o", "x").status == 0
    assert Path("x").read_bytes() == bytes(ncc.compile(convnet, **options))


@pytest.mark.parametrize("value", ["2", "2.0", "[2,2,2,2]"])
def test_set_takes_numbers_and_lists(run, tmp_path, value):
    model = models.save(tmp_path / "m.onnx", [models.node("Mul", "y", "x", "k")], {"x": (4,), "k": (4,)})

    assert run("compile", model, "--set", f"k={value}").status == 0
    assert models.simulate("m.blob", [1.0, 2, 3, 4])["y"].tolist() == [2, 4, 6, 8]


def test_dump_passes_writes_the_graph_after_each_step_in_order(run, convnet):
    assert run("compile", convnet, "--dump-passes", "a/b").status == 0

    first, *_, last = sorted(Path("a/b").iterdir())
    assert first.name == "00-import.txt"
    assert len(last.read_text().splitlines()) < len(first.read_text().splitlines())  # the ReLUs are fused


@pytest.mark.parametrize(
    "words",
    [
        "",
        "compil m.onnx",
        "compile",
        "compile m.onnx --tar oak",
        "compile m.onnx --target ncs3",
        "compile m.onnx --shaves 99",
        "compile m.onnx --input-shape image=1,a",
        "compile m.onnx --mean red",
        "compile m.onnx --set flag",
        "compile m.onnx --set flag=maybe",
        "compile m.onnx --lower upsample=concat",
        "estimate m.onnx --memory much",
    ],
)
def test_wrong_usage_is_status_2_on_standard_error(run, words):
    outcome = run(*words.split())

    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith("error: " if words else "usage: ")


@pytest.mark.parametrize("command", ["compile", "estimate", "check", "inspect"])
@pytest.mark.parametrize("model", ["missing.pb", ".", DATA / "cases.json"], ids=["missing", "folder", "text"])
def test_a_wrong_file_is_status_1(run, command, model):
    outcome = run(command, model)

    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.startswith("error: ")


def test_help_and_version(run):
    assert run("--version") == (0, f"ncc {ncc.__version__}\n", "")
    overview = run("--help").out
    for command in (name for names in _COMMANDS.values() for name in names):
        assert f"    {command}" in overview
        assert run(command, "--help").out.startswith(f"usage: ncc {command}")


def test_the_table_of_commands_is_complete():
    assert set(build_parser()._actions[-1].choices) == {name for names in _COMMANDS.values() for name in names}


@pytest.mark.parametrize("words", [["compile", "-o"], ["estimate", "--html"]])
def test_the_output_never_overwrites_the_model(run, tmp_path, words):
    model = models.convnet(tmp_path / "m.onnx")
    before = model.read_bytes()
    Path("link").symlink_to(model)

    assert [run(words[0], "m.onnx", words[1], output).status for output in (model, "link")] == [2, 2]
    assert model.read_bytes() == before


@pytest.mark.parametrize("output", [".", "nowhere/m.blob"])
def test_an_output_that_cannot_be_written_is_refused(run, convnet, output):
    outcome = run("compile", convnet, "-o", output)

    assert outcome.status == 1
    assert f"cannot write {output}" in outcome.err


def test_paths_with_spaces_and_accents(run, tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    model, blob, page = models.convnet(folder / "réseau 1.onnx"), folder / "né ici.blob", folder / "été 2.html"

    assert run("compile", model, "-o", blob).status == 0
    assert run("estimate", blob, "--html", page).status == 0
    assert "né ici.blob" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 1, "out of memory"),
        (OSError(28, "No space left on device"), 1, "No space left"),
        (ZeroDivisionError("\x1b[2J"), 70, "ZeroDivisionError: \\x1b[2J"),
    ],
)
@pytest.mark.parametrize(("owner", "step"), [(pipeline, "emit"), (Path, "replace")], ids=["compiling", "writing"])
def test_a_failure_leaves_the_old_output_and_no_traceback(
    run, convnet, monkeypatch, owner, step, failure, status, words
):
    def fail(*_):
        raise failure

    Path("m.blob").write_bytes(b"old")
    monkeypatch.setattr(owner, step, fail)

    outcome = run("compile", convnet, "-o", "m.blob")

    assert (outcome.status, outcome.out) == (status, "")
    assert words in outcome.err
    assert "Traceback" not in outcome.err
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"m.blob": b"old"}


def test_hostile_names_stay_text_everywhere(run, tmp_path):
    names = [f"{HOSTILE}{index}" for index in range(4)]
    model = models.convnet(tmp_path / "m\x1b[0m.onnx", gains=(1000, 1000, 1), names=names)
    unsupported = models.save(tmp_path / "u.onnx", [models.node("Det", HOSTILE, "x")], {"x": (2, 2)})
    commands = [
        ("compile", model, "-o", "m.blob", "--scale", 2),
        ("compile", model, "--memory", "20kB"),
        ("compile", model, "-on", HOSTILE),
        ("compile", unsupported),
        ("estimate", model, "--layers", "--html", "m.html", "--memory", "20kB"),
        ("estimate", unsupported),
        ("check", model),
        ("inspect", model),
        ("inspect", "m.blob", "--stages"),
    ]

    for command in commands:
        _, out, err = run(*command)
        assert "<script>alert(1)</script>\\x1b[31m\\x07[bold]\\n{{7*7}}" in out + err, command
        assert (out + err).replace("\n", "").isprintable(), command
    page = Path("m.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt;\\x1b[31m\\x07[bold]\\n{{7*7}}" in page
    assert "<script>alert" not in page
    assert "\x1b" not in page
    out = run("estimate", model, "--json").out
    assert "\x1b" not in out
    assert names[1] in [layer["name"] for layer in json.loads(out)["layers"]]


def command(*words):
    return [sys.executable, "-m", "ncc", *map(str, words)]


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)

    done = subprocess.run(command("inspect", models.CLASSIFIER), stdout=writer, stderr=subprocess.PIPE, check=False)

    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdout")
@pytest.mark.parametrize("output", ["/dev/stdout", "-"])
def test_a_blob_can_go_to_standard_output(output):
    done = subprocess.run(command("compile", models.CLASSIFIER, "-o", output), capture_output=True, check=True)

    assert done.stdout == bytes(ncc.compile(models.CLASSIFIER))


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_appears_only_on_a_terminal_that_wants_it(run, convnet, monkeypatch, no_color, coloured):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    plain = run("estimate", convnet).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)

    on_terminal = run("estimate", convnet).out

    assert "\x1b" not in plain
    assert on_terminal.startswith("\x1b[1;32mFits") if coloured else on_terminal == plain


@pytest.mark.parametrize("words", [["compile", "-o"], ["estimate", "--html"]])
@pytest.mark.parametrize("location", ["m.data", f"{'w' * 150}/poids é.bin"], ids=["beside", "long"])
def test_the_output_never_overwrites_external_weights(run, convnet, words, location):
    weights = Path("model", location)
    weights.parent.mkdir(parents=True)
    onnx.save(onnx.load(convnet), "model/m.onnx", save_as_external_data=True, location=location, size_threshold=0)
    before = weights.read_bytes()
    Path("model/other").write_text("old")

    outcome = run(words[0], "model/m.onnx", words[1], weights)

    assert (outcome.status, weights.read_bytes()) == (2, before)
    assert "would overwrite the weights" in outcome.err
    assert run(words[0], "model/m.onnx", words[1], "model/other").status == 0


@pytest.mark.parametrize(("output", "status"), [("new/", 2), ("", 2), ("loop", 1)])
def test_an_output_must_name_a_file(run, convnet, output, status):
    Path("loop").symlink_to("loop")

    assert run("compile", convnet, "-o", output).status == status
    assert [path.name for path in Path().iterdir()] == ["loop"]


def test_a_read_only_folder_is_refused_before_the_work(run, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root

    outcome = run("compile", "missing.pb")

    assert outcome.status == 1
    assert "cannot write missing.blob: the place is read-only" in outcome.err


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("compil m", "did you mean compile?"),
        ("compile m --outputs y", "did you mean --output-node?\n  see: ncc compile --help"),
        ("estimate m --input_shape=1,2", "did you mean --input-shape?"),
        ("compile m --input-layout planer", "did you mean planar?"),
        ("compile m --input-shape x=-1,3", "--input-shape (input_shapes) must"),
    ],
)
def test_a_slip_is_answered_with_the_right_word(run, words, advice):
    assert advice in run(*words.split()).err


def test_other_tools_spellings_are_understood(run, convnet):
    assert run("compile", convnet, "--target", "NCS2", "--input-type", "U8", "--memory", "1e8").status == 0
    assert Path("convnet.blob").read_bytes() == bytes(ncc.compile(convnet, input_type="u8"))
    assert run("help", "compile") == run("compile", "--help")
    assert "as in 100MB" in run("estimate", convnet, "--memory", 100).out


def test_a_size_that_the_model_forbids_is_blamed(run):
    outcome = run("compile", DATA / "tf_upsample_concat.pb", "-is", 20, 20)

    assert outcome.status == 1
    assert "the input shape that it was exported with" in outcome.err


@pytest.mark.skipif(sys.platform != "linux", reason="needs a shell and /dev/full")
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_the_status_gets_out_when_the_message_cannot(redirection):
    line = f"{shlex.join(command('compile', 'm.pb', '--shaves', 99))} {redirection}"

    done = subprocess.run(line, shell=True, stdout=subprocess.PIPE, check=False)

    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--nms-rounds", "-2"),
        ("--nms-rounds", "0"),
        ("--nms-candidates", "-5"),
        ("--dump-passes", ""),
        ("--labels", ""),
    ],
)
def test_a_value_that_means_nothing_is_refused(run, convnet, flag, value):
    outcome = run("compile", convnet, flag, value)

    assert (outcome.status, flag in outcome.err, list(Path().iterdir())) == (2, True, [])


def test_an_empty_input_is_not_the_current_folder(run, convnet):
    assert "name of a sample is empty" in run("run", convnet, "--device", "sim", "--input", "").err
