import os
import signal
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import lines
from scipy import stats

import bochner

pytestmark = pytest.mark.usefixtures("scratch")
BOX = {"a": (0, 1), "b": (1, 2)}


def test_numbers_fit_twenty_characters_and_the_stored_point_is_the_one_written():
    Path("in").write_text("{alpha} {beta:.2e} {count} {count:03d} {on} {x:1}")
    inputs = {"alpha": (-2e-5, -1e-5), "beta": (1.004, 1.026), "count": stats.randint(2, 5), "on": [False, True]}
    runs = bochner.run(bochner.Command("cut -d ' ' -f 1-3 in", "in"), inputs, 16)
    assert (runs.values == runs.params[:, :3]).all() and set(runs.params[:, 1]) == {1.01, 1.02}
    words = Path("runs/run-000001/in").read_text().split()
    assert len(words[0]) <= 20 and words[3] == f"00{words[2]}" and words[4] in ("true", "false") and words[5] == "{x:1}"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("(echo 1; exit 3) | tee log", "exit status 3"),
        ("(echo 1; exit 3) | tee log && echo 2", "exit status 3"),
        ("echo 1 | (cat; exit 4)", "exit status 4"),
        ("yes 1 | head -n 2", None),
        (f"{sys.executable} -c 'while True: print(1)' | head -n 2", None),
        ("yes 1 | head -n 1 && echo '2\\n3' | head -n 1 | cut -c 1", None),
    ],
)
def test_a_failure_inside_a_pipe_counts_and_a_broken_pipe_does_not(script, cause):
    with warnings.catch_warnings(action="ignore"):
        runs = bochner.run(script, BOX, 1)
    assert [failure.cause for failure in runs.failed] == ([cause] if cause else [])
    assert cause or runs.values.shape == (1, 2)


def test_a_retry_does_not_wait_for_a_leftover_child():
    script = "[ -e {here}/mended ] || { sleep 100 & echo $! > {here}/child; exit 1; }; echo 1"
    with pytest.warns(bochner.Warning):
        bochner.run(script, BOX, 1)
    Path("mended").touch()
    try:
        assert len(bochner.run(script, BOX, 1, retry=True, timeout=20)) == 1
    finally:
        os.kill(int(lines("child")[0]), signal.SIGKILL)


def test_outputs_from_several_files_with_names_and_units():
    script = "echo {a} {b} > shape.txt; printf 'v(out),i\\n{a},{b}\\n' > probe.csv"
    command = bochner.Command(script, output=["shape.txt", "probe.csv"], field={"voltage": "V(OUT)"}, units="V")
    runs = bochner.run(command, BOX, 2)
    assert runs.outputs["voltage"].unit == "V" and (runs.values["voltage"] == runs.params[:, 0]).all()
    assert list(bochner.run(replace(command, field=None), BOX, 2).values) == ["shape", "probe"]
