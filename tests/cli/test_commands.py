import csv
import io
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pyvista

import bochner

NAMES = ["=1+1", '<script>"b"', "u <i>", "+u2"]


@pytest.fixture
def model(command, rng):
    x = rng.random((20, 2))
    with Path("runs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([NAMES, *np.column_stack([x, x @ [1, 2], x[:, 0] ** 2]).tolist()])
    Path("inputs.toml").write_text("[inputs]\n'=1+1' = [0, 1]\n'<script>\"b\"' = [0, 1]")
    code, out, _ = command("fit", "runs.csv", "--inputs", "inputs.toml", "--effort", "quick", "--json")
    assert code == 0
    assert json.loads(out)["error"] < 1e-10
    return "model.npz"


@pytest.mark.filterwarnings("always::bochner.Warning")
def test_predict_matches_columns_by_name_and_keeps_names_as_text(command, model):
    Path("points.csv").write_text('extra;"<SCRIPT>""B""";=1+1\n9;0,5;0,25\n')
    code, out, err = command("predict", model, "points.csv")
    header, row = csv.reader(io.StringIO(out))
    assert (code, err, header) == (
        0,
        "warning: points.csv: extra is left out: there is no such input.\n",
        ["u <i>", "'+u2"],
    )
    assert list(map(float, row)) == pytest.approx([1.25, 0.0625])
    assert (
        command("predict", model, "points.csv", "-o", "out.npy")[0]
        == command("predict", model, "points.csv", "-o", "out.csv")[0]
        == 0
    )
    assert np.load("out.npy") == pytest.approx(np.array([[1.25, 0.0625]]))
    assert Path("out.csv").read_text() == out


def test_stats(command, model):
    code, out, _ = command("stats", model, "--above", "0.25", "--quantile", "0.5", "-o", "stats.csv", "--json")
    figures = json.loads(out)
    assert code == 0
    assert figures["outputs"]["+u2"]["mean"] == pytest.approx(1 / 3)
    assert figures["outputs"]["+u2"]["above_0.25"] == pytest.approx(0.5, abs=1e-3)
    rows = list(csv.DictReader(io.StringIO(Path("stats.csv").read_text())))
    assert [row["output"] for row in rows] == ["u <i>", "'+u2"]
    assert [float(row["total_=1+1"]) for row in rows] == pytest.approx([0.2, 1])
    assert "total" in command("stats", model, "-o", "stats.npy")[1]
    assert np.load("stats.npy")["variance"][0] == pytest.approx(5 / 12)


def test_names_stay_text_in_the_page(command, model):
    assert command("report", model, "--title", "<h9>")[0] == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert not any(markup in page for markup in ("<script", "<i>", "<h9>"))
    assert "&lt;script&gt;" in page


@pytest.mark.filterwarnings("always::bochner.Warning")
def test_a_warning_is_one_line(command, model):
    Path("points.csv").write_text("0.5,7.5\n")
    code, _, err = command("predict", model, "points.csv")
    assert code == 0
    assert err.startswith("warning: Extrapolating")
    assert err.count("\n") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["fit", "absent.npz"], "does not exist"),
        (["fit", "runs.csv"], "--outputs"),
        (["fit", "runs.csv", "--outputs", "3-", "-o", "runs.csv"], "being read"),
        (["fit", "runs.csv", "--outputs", "3-", "-o", "inputs.toml"], "not a bochner model"),
        (["fit", "runs.csv", "--outputs", "3-", "-o", "absent/model.npz"], "does not exist"),
        (["fit", "runs.csv", "--outputs", "3-", "--norm", "l2"], "needs a mesh"),
        (["predict", "runs.csv", "runs.csv"], "not a bochner model"),
        (["predict", "model.npz", "runs.csv", "-o", "runs.csv"], "being read"),
        (["predict", "model.npz", "runs.csv", "-o", "out.vtu"], "no mesh"),
        (["stats", "model.npz", "--quantile", "95"], "between 0 and 1"),
        (["report", "model.npz", "-o", "runs.csv"], ".html"),
    ],
)
def test_bad_input_exits_2_in_one_line_and_harms_no_file(words, cause, command, model):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, err = command(*words)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["demo", "fit", "predict", "stats", "report"])
def test_help_has_an_example(name, command):
    assert f"  bochner {name} " in command(name, "--help")[1]


def test_from_a_mesh_to_paraview(command, plate):
    problem, params, values, _ = plate
    np.savez("runs.npz", params=params[:40], values=values[:40], points=problem.points, cells=problem.cells)
    np.save("points.npy", params[:2])
    assert command("fit", "runs.npz", "--norm", "h1", "--method", "polynomial", "--effort", "quick")[0] == 0
    assert (
        command("predict", "model.npz", "points.npy", "-o", "u.vtu")[0]
        == command("stats", "model.npz", "-o", "s.vtu")[0]
        == 0
    )
    s = bochner.load("model.npz")
    np.testing.assert_allclose(pyvista.read("u.vtu")["prediction_1"], s.predict(params[:2])[1])
    np.testing.assert_allclose(pyvista.read("s.vtu")["total_x5"], s.sobol().total_field[4])


def test_graetz_to_a_report_in_two_commands(command, shared):
    code, out, _ = command("fit", shared / "graetz.npz", "-o", "model.npz", "--json")
    assert (code, command("report", "model.npz")[0]) == (0, 0)
    assert json.loads(out)["error"] < 2e-3
    assert "Pointwise total Sobol indices" in Path("report.html").read_text(encoding="utf-8")


def test_demo(command):
    code, out, _ = command("demo", "--runs", "150", "--effort", "quick", "--json")
    figures = json.loads(out)
    assert code == 0
    assert 0.7 < figures["error"] / figures["true_error"] < 1.4
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_ctrl_c_exits_cleanly(tmp_path):
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import bochner.__main__"
    with subprocess.Popen(
        [sys.executable, "-c", start, "demo", "--runs", "150"], cwd=tmp_path, stderr=terminal, env=environment
    ) as process:
        shown = b""
        while b"network: step" not in shown and process.poll() is None:
            shown += os.read(screen, 65536) if select.select([screen], [], [], 1)[0] else b""
        process.send_signal(signal.SIGINT)
        while process.poll() is None:
            shown += os.read(screen, 65536) if select.select([screen], [], [], 0.1)[0] else b""
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 130
    assert b"Fitting" in shown
    assert b"Traceback" not in shown
    assert not list(tmp_path.iterdir())
