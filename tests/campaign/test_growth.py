"""A store keeps every result, and a study can grow."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import lines

import bochner
from bochner.data.store import DATABASE

pytestmark = pytest.mark.usefixtures("scratch")
BOX = {"a": (0, 1), "b": (1, 2)}


def test_the_first_run_is_the_odd_one_and_its_result_is_kept(threads):
    script = "seq $([ {run} = 1 ] && [ ! -e {here}/mended ] && echo 3 || echo 10)"
    with pytest.warns(bochner.Warning, match=r"Run 1.*shape \(3,\), but most runs gave shape \(10,\)"):
        runs = bochner.run(script, BOX, 30, workers=1)
    assert runs.values.shape == (29, 10)
    Path("mended").touch()
    assert bochner.run(script, BOX, 30, retry=True).values.shape == (30, 10)
    with closing(sqlite3.connect(Path("runs") / DATABASE)) as database:
        ((run, kept),) = database.execute("SELECT id, field FROM superseded")
    assert (run, np.frombuffer(kept).tolist()) == (1, [1, 2, 3])


def test_the_users_own_points_are_run_once_and_do_not_count_as_draws(command):
    Path("study.toml").write_text(
        "[inputs]\na = [0, 1]\nkind = ['x', 'y']\n[simulator]\ncommand = 'echo {kind} >> {here}/calls; echo {a}'"
    )
    Path("mine.csv").write_text("kind,a\ny,0.25\nx,0.123456789012345678\n")
    for words, count in [(["--points", "mine.csv"], 2), (["--points", "mine.csv", "-n", 4], 6), (["-n", 5], 7)]:
        assert json.loads(command("run", "study.toml", "--json", *words)[1])["finished"] == len(lines("calls")) == count
    runs = bochner.read_runs("runs")
    assert runs.params[0].tolist() == [0.25, "y"] and runs.chosen.tolist() == [True] * 2 + [False] * 5
    Path("mine.csv").write_text("kind,a\ny,7.5\n")
    assert "outside the inputs' range" in command("run", "study.toml", "--points", "mine.csv")[2]


def test_a_widened_range_and_a_further_category_keep_the_runs(threads):
    def simulator(y):
        return y[1] + {"x": 0, "y": 10, "z": 20}[y[0]]

    first = bochner.run(simulator, {"kind": ["x", "y"], "a": (0, 1)}, 8, executor=threads)
    wider = {"kind": ["z", "y", "x"], "a": (0, 3)}
    runs = bochner.run(simulator, wider, 32, executor=threads)
    assert (runs.params[:8] == first.params).all() and runs.chosen.tolist() == [True] * 8 + [False] * 24
    assert bochner.fit("runs").predict([["z", 2.5], ["x", 0.5]]) == pytest.approx([22.5, 0.5])
    with pytest.raises(bochner.InputError, match="hold all its runs"):
        bochner.run(simulator, wider | {"a": (0, 1)}, 32, executor=threads)


def test_another_output_is_read_from_the_kept_files():
    def run(field):
        return bochner.run(bochner.Command("echo >> {here}/calls; echo u,v; echo {a},{b}", field=field), BOX, 5)

    assert run("u").values.shape == (5,)
    runs = run(["u", "v"])
    assert (runs.values["v"] == runs.params[:, 1]).all() and len(lines("calls")) == 5
    with pytest.raises(bochner.InputError, match="no field 'w'"):
        run(["u", "w"])
    assert list(bochner.read_runs("runs").values) == ["u", "v"]
    assert (bochner.read_runs("runs", field="v").values == runs.params[:, 1]).all()


def test_several_stores_in_one_fit(command, threads):
    bochner.run(lambda y: {"sum": y[0] + y[1], "a": y[0]}, BOX, 6, "narrow", threads)
    bochner.run(lambda y: {"a": y[1], "sum": y[0] + y[1]}, {"b": (1, 3), "a": (0, 1)}, 8, "wide", threads, seed=1)
    assert (
        "14 runs" in command("fit", "narrow", "wide")[1]
        and "13 runs" in command("fit", "narrow", "wide", "--exclude", "2:8")[1]
    )
    predicted = bochner.fit(["narrow", "wide"]).predict({"a": 0.5, "b": 2.5})
    assert (predicted["sum"], predicted["a"]) == (pytest.approx([3]), pytest.approx([0.5]))


def test_a_tolerance_uses_the_studys_design(command):
    Path("study.toml").write_text(
        "[inputs]\na = [0, 1]\n[simulator]\ncommand = 'echo {a}'\n[run]\ndesign = 'lhs'\ntol = 1e-6"
    )
    assert command("run", "study.toml")[0] == 0
    assert sorted(np.floor(33 * bochner.read_runs("runs").params[:, 0])) == list(range(33))
