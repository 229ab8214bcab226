import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tools import benchmark, scaling


@pytest.fixture
def chain(tmp_path):
    """A folder with one small network."""
    model = scaling.residual_chain(4)
    (tmp_path / "chain.onnx").write_bytes(model)
    output = onnx.load_from_string(model).graph.output[0].name
    np.savez(tmp_path / "chain.npz", **{"in:input": np.zeros((1, 32, 28, 28)), f"out:{output}": np.zeros(1)})
    return tmp_path


def test_the_counts_of_the_vendors_blobs_are_the_recorded_ones(vendor, zoo, tmp_path):
    recorded = benchmark.recorded_figures()
    models = [model for model in zoo.glob("*.onnx") if model.stem in recorded]
    assert models
    for model in models:
        figures = benchmark.blob_figures(vendor.compile(benchmark.edited_for_vendor(model, tmp_path)))
        del figures["engine_share"]
        assert figures == {key: recorded[model.stem][key] for key in figures}, model.name


def test_the_vendor_is_measured_as_a_whole_process(vendor, chain):
    figures = benchmark.measure("vendor", chain / "chain.onnx", [str(vendor.folder)], chain)
    assert figures["engine_share"] == 1
    assert figures["cpu_s"] > 0
    assert 20 < figures["rss_mib"] < 2000


def test_compilers_take_turns_and_the_first_round_does_not_count():
    seconds = iter([90, 80, 3, 10, 1, 30, 2, 20])
    compiles = [lambda: {"cpu_s": next(seconds)}] * 2
    assert benchmark.median_runs(compiles, 3) == [{"cpu_s": 2}, {"cpu_s": 20}]


def test_a_network_without_vendor_figures_is_listed_alone(chain, capsys):
    assert benchmark.main([str(chain), "chain", "--blobs-only"]) == 0
    row = capsys.readouterr().out.splitlines()[2]
    assert row.startswith("| chain.onnx")
    assert row.count("/ -") == 6


def test_an_onnx_network_without_a_record_is_compiled_by_both(vendor, chain, capsys):
    assert benchmark.main([str(chain), "--all"]) == 0
    table = capsys.readouterr().out
    assert "/ -" not in table
    assert re.search(r"Yardstick +geometric mean \S+ over 1;", table)


def test_an_empty_folder_is_a_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        benchmark.main([str(tmp_path), "--all"])
    assert "no .npz files" in capsys.readouterr().err


def test_a_missing_network_is_a_usage_error(chain, capsys):
    with pytest.raises(SystemExit, match="2"):
        benchmark.main([str(chain), "unet"])
    assert "no unet.pb" in capsys.readouterr().err


def test_the_means_are_geometric():
    base = benchmark.recorded_figures()["unet"] | {"engine_share": 1}
    factors = {Path("a.pb"): 0.25, Path("b.pb"): 1, Path("c.onnx"): 2}
    ours = {model: {key: value * factor for key, value in base.items()} for model, factor in factors.items()}

    lines = [" ".join(line.split()) for line in benchmark.format_table(ours, dict.fromkeys(ours, base), False)]

    assert "Yardstick geometric mean 0.794 over 3; highest 2.00, c.onnx" in lines
    assert "Compile CPU .pb geometric mean 0.500 over 2; highest 1.00, b.pb" in lines


def test_the_scaling_table_has_a_row_for_each_family(monkeypatch, capsys):
    monkeypatch.setattr(scaling, "FAMILIES", {unit: (build, 2) for unit, (build, _) in scaling.FAMILIES.items()})

    assert benchmark.main(["--scaling"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split(" | ")[0] for row in rows] == [f"| 2 {unit}" for unit in scaling.FAMILIES]
