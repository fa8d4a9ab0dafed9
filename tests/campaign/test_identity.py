"""A store notices any change in what its simulator reaches, but not what the simulator changes itself."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMATS, lines, wait_for

import bochner
from bochner.campaign.identity import PYTHON
from bochner.campaign.simulators.reach import reached

pytestmark = pytest.mark.usefixtures("scratch")
BOX = {"a": (0, 1), "b": (1, 2)}
SOURCE = """
import functools, pathlib
import numpy as np
from scipy.interpolate import CubicSpline
MATERIAL = {"E": 210.0, "layers": [1, 2]}
SHARED = {"nu": 0.3}
CACHE, CALLS, count = {}, [], 0
CURVE = CubicSpline([0, 1, 2], [0, 1, 4])
class Beam:
    width = 2
    def __init__(self):
        self._depth, self.solved, self.memo = 3, 0, {}
    def area(self):
        return self.width * self._depth
    def __call__(self, y):
        self.solved += 1
        self.memo[y[0]] = 1
        return self.area() * y[0]
BEAM = Beam()
@functools.cache
def factor(): return 5
def f(y):
    global count
    count += 1
    CALLS.append(y)
    SHARED["a"] = y[0]
    CACHE[tuple(y)] = BEAM(y) * MATERIAL["E"] * SHARED["nu"] + CURVE(y[0]) + factor()
    return CACHE[tuple(y)]
"""


def defined(source):
    exec(source, scope := {"__name__": "study"})
    return scope["f"]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("210.0", "70.0", "MATERIAL"),
        ("[1, 2]}", "[1, 3]}", "MATERIAL"),
        ("0.3", "0.33", "SHARED"),
        ("width = 2", "width = 4", "width"),
        ("= 3, 0", "= 4, 0", "_depth"),
        ("self.width * self", "self.width + self", "area"),
        ("[0, 1, 4]", "[0, 1, 5]", "CURVE"),
        ("return 5", "return 6", "factor"),
    ],
)
def test_a_change_in_what_a_function_reaches_is_refused_by_name(old, new, named, threads):
    bochner.run(defined(SOURCE), BOX, 2, executor=threads)
    with pytest.raises(bochner.InputError, match=f"has changed.*{named}"):
        bochner.run(defined(SOURCE.replace(old, new)), BOX, 3, executor=threads)


def test_caches_counters_and_comments_are_no_change(threads):
    used = defined(SOURCE)
    for n, simulator in enumerate([used, used, defined("# a comment" + SOURCE), used], 2):
        assert len(bochner.run(simulator, BOX, n, executor=threads)) == n
    assert reached(used) == reached(defined(SOURCE))


def test_the_digest_is_the_same_in_another_process():
    Path("model.py").write_text(SOURCE + "    {'a', 'b', 'c'} and SET\nSET = {'x', 'y', 'z'}")
    code = (
        "from bochner.campaign.simulators.reach import reached; import model; print(sorted(reached(model.f).items()))"
    )
    assert (
        len({subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout for _ in range(2)})
        == 1
    )


def test_two_studies_in_one_folder_and_the_users_other_modules(command):
    Path("materials.py").write_text("def modulus(name):\n    return {'steel': 210, 'alu': 70}[name]")
    for name in ("steel", "alu"):
        Path(f"{name}.py").write_text(
            f"import materials\nP = {{'name': '{name}'}}\ndef f(y): return y[0] * materials.modulus(P['name'])"
        )
        Path(f"{name}.toml").write_text(
            f"[inputs]\na = [0, 1]\n[simulator]\npython = '{name}.py:f'\n[run]\nn = 2\nworkers = 1"
        )
    assert command("run", "steel.toml")[0] == command("run", "steel.toml")[0] == 0
    assert "has changed" in command("run", "alu.toml")[2]
    Path("materials.py").write_text(Path("materials.py").read_text().replace("210", "2000"))
    del sys.modules["materials"]
    assert "modulus" in command("run", "steel.toml")[2]
    del sys.modules["materials"]


def test_a_file_that_a_function_reads_counts_and_its_log_does_not(threads):
    def simulator(y):
        with Path("calls.log").open("a") as log:
            log.write("call\n")
        return y * np.loadtxt("table.txt")

    Path("table.txt").write_text("2")
    Path("calls.log").write_text("started\n")
    assert [len(bochner.run(simulator, BOX, n, executor=threads)) for n in (2, 3, 4)] == [2, 3, 4]
    Path("table.txt").write_text("3")
    with pytest.raises(bochner.InputError, match=r"table\.txt"):
        bochner.run(simulator, BOX, 5, executor=threads)


@pytest.mark.parametrize("name", ["solver.sh", "lib.sh", "mesh.txt"])
def test_files_that_a_command_uses_in_place(name):
    Path("solver.sh").write_text('. "$(dirname "$0")/lib.sh"; cat "$1"; echo ran >> "$2"')
    Path("lib.sh").write_text("true")
    Path("mesh.txt").write_text("1 2")
    Path("calls").write_text("start\n")
    command = "sh {here}/solver.sh {here}/mesh.txt {here}/calls"
    assert [len(bochner.run(command, BOX, n)) for n in (2, 3)] == [2, 3]
    Path(name).write_text(Path(name).read_text() + " ")
    with pytest.raises(bochner.InputError, match=f"has changed.*{name}"):
        bochner.run(command, BOX, 4)


def test_a_version_stands_for_what_no_hash_can_see():
    bochner.run("echo 1", BOX, 1, version="2.19")
    with pytest.raises(bochner.InputError, match=r"changed.*\(version\)"):
        bochner.run("echo 1", BOX, 2, version="2.20")


def test_the_result_of_an_orphan_is_discarded_once_the_function_is_mended():
    source = """import os, pathlib, time
def f(y):
    pathlib.Path("began").write_text(str(os.getpid()))
    while not pathlib.Path("go").exists(): time.sleep(0.02)
    return 1.0"""
    Path("model.py").write_text(source)
    Path("study.toml").write_text("[inputs]\na = [0, 1]\n[simulator]\npython = 'model.py:f'\n[run]\nn = 1")
    words = [sys.executable, "-m", "bochner", "run", "study.toml"]
    with subprocess.Popen(words) as first:
        wait_for(lambda: lines("began"))
        first.kill()
    Path("go").touch()
    wait_for(lambda: len(bochner.read_runs("runs")) == 1)
    Path("model.py").write_text(source.replace("1.0", "2.0"))
    subprocess.run(words, check=True, capture_output=True)
    assert bochner.read_runs("runs").values.tolist() == [2]


def test_a_copy_of_the_whole_folder_leaves_the_store_out(command):
    Path("solve.sh").write_text("echo $1")
    Path("study.toml").write_text(
        "[inputs]\na = [0, 1]\n[simulator]\ncommand = 'sh solve.sh {a}'\nfiles = ['.']\n[run]\nn = 6"
    )
    assert command("run", "study.toml")[0] == command("fit", "study.toml")[0] == 0
    Path("study.toml").write_text(Path("study.toml").read_text().replace("n = 6", "n = 7"))
    assert command("run", "study.toml")[0] == 0 and not list(Path("runs").glob("*/runs"))


@pytest.mark.parametrize("kind", ["function store 3.11", "function store 3.14", "command store"])
def test_a_store_of_format_1_resumes_with_its_own_simulator_and_no_other(kind, threads):
    store = shutil.copytree(FORMATS / "1" / kind, "runs")
    if kind.startswith("function"):
        same, other = (defined(f"K = {k}\ndef f(y): return K * y") for k in (2, 3))
    else:
        same, other = (
            bochner.Command(f"echo u,v; awk 'BEGIN {{printf \"%.17g,%.17g\", {k} * {{a}}, {k} * {{b}}}}'")
            for k in (2, 3)
        )
    if kind.startswith("function") and not kind.endswith(PYTHON):
        with pytest.raises(bochner.InputError, match="new version of Python"):
            bochner.run(same, BOX, 5, store, threads)
        assert len(bochner.run(same, BOX, 5, store, threads, reuse=True)) == 5
    with pytest.raises(bochner.InputError, match="has changed"):
        bochner.run(other, BOX, 5, store, threads)
    runs = bochner.run(same, BOX, 7, store, threads)
    assert len(runs) == 7 and not runs.failed
    np.testing.assert_allclose(runs.values, 2 * runs.params, rtol=1e-12)


@pytest.mark.parametrize("other", ["y[0:2] * 2", "y[0:1] * 3"])
def test_a_constant_slice_or_a_small_integer_is_part_of_the_code(other, threads):
    bochner.run(defined("def f(y): return y[0:1] * 2"), BOX, 2, "runs", threads)
    with pytest.raises(bochner.InputError, match=r"has changed .*\. Use a new store") as refusal:
        bochner.run(defined(f"def f(y): return {other}"), BOX, 3, "runs", threads)
    assert "Python" not in str(refusal.value)
