import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMATS, lines, wait_for
from scipy import stats

import bochner
from bochner import Command, InputError
from bochner.campaign.simulators.format_1 import fingerprint
from bochner.data.store import DATABASE

pytestmark = pytest.mark.usefixtures("scratch")
BOX = {"a": (0, 1), "b": (1, 2)}


def is_running(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[:1] not in b"Z"


@pytest.mark.parametrize("design", ["sobol", "lhs", "random"])
def test_raising_n_extends_a_store(design, threads):
    calls, inputs = [], {"a": (0, 1), "b": stats.norm(5, 2), "c": 7.0}

    def simulator(y):
        calls.append(y)
        return np.outer(y, y)

    first, more, fewer = (bochner.run(simulator, inputs, n, executor=threads, design=design) for n in (16, 32, 5))
    assert len(calls) == len(np.unique(more.params, axis=0)) == 32 and more.values.shape == (32, 3, 3)
    assert (more.params[:16] == first.params).all() and (fewer.values == first.values[:5]).all()
    assert (more.values[:, 0, 1] == more.params[:, 0] * more.params[:, 1]).all()
    assert (len(np.unique(np.floor(16 * first.params[:, 0]))) == 16) == (design != "random")


def test_commands_that_finish_out_of_order_have_their_own_folders():
    Path("case.in").write_bytes(b'{ "keep": {x}, \xe9\r\n{a} {{ b }}\n')
    Path("solve.sh").write_text('sleep 0.$((4 - $1 % 4)); tail -n 1 case.in > out.txt; echo "in $PWD" >&2')
    runs = bochner.run(Command("sh solve.sh {run}", "case.in", output="out.txt"), BOX, 8, workers=4)
    assert (runs.values == runs.params).all() and runs.ids.tolist() == list(range(1, 9))
    assert Path("runs/run-000003/log.txt").read_text().strip().endswith("run-000003")
    assert Path("runs/run-000003/case.in").read_bytes().startswith(b'{ "keep": {x}, \xe9\r\n')


def test_names_and_paths_are_never_shell_code():
    folder, name = Path("a b;$(touch hacked)"), "$(touch hacked); `x`"
    folder.mkdir()
    (folder / "seven").write_text("7\n")
    script = f"cat {{here}}/seven; echo {{{name}}}; echo \"{{{name}}}\"; awk 'BEGIN {{print 2 * {{run}}}}'"
    runs = bochner.run(Command(script, folder=folder), {name: (-2, -1)}, 2, store=folder / "runs")
    assert runs.values.tolist() == [[7, y, y, 2 * k + 2] for k, (y,) in enumerate(runs.params.tolist())]
    assert not list(Path().rglob("hacked"))


def test_failures_keep_their_cause_and_can_be_retried():
    faults = "1) echo no licence >&2; exit 3;; 2) echo 1 nan; exit 0;; 3) exit 0;;"
    script = f"test -e {{here}}/mended || case {{run}} in {faults} esac; echo 1"
    with pytest.warns(bochner.Warning, match="3 runs failed"):
        causes = [failure.cause for failure in bochner.run(script, BOX, 5).failed]
    assert causes[0] == "exit status 3: no licence" and "NaN" in causes[1] and "no table" in causes[2]
    Path("mended").touch()
    with pytest.warns(bochner.Warning):
        assert len(bochner.run(script, BOX, 5).failed) == 3
    assert len(bochner.run(script, BOX, 5, retry=True).values) == 5
    assert "no licence" in Path("runs/run-000001/attempt-1/log.txt").read_text()


def test_a_hopeless_set_up_stops_early_and_can_be_mended():
    with pytest.raises(InputError, match=r"No run has succeeded.*not found"):
        bochner.run("no-such-solver", BOX, 60)
    assert len(bochner.read_runs("runs").failed) < 45
    assert len(bochner.run("echo 1", BOX, 60).values) == 60


def test_a_time_out_ends_the_whole_group_and_nothing_else():
    with subprocess.Popen(["sleep", "60"]) as bystander:
        with pytest.warns(bochner.Warning, match="timed out after 0.5 s"):
            bochner.run("(trap '' TERM; sleep 60) & echo $! > {here}/child; sleep 60", BOX, 1, timeout=0.5)
        wait_for(lambda: not is_running(lines("child")[0]))
        assert bystander.poll() is None
        bystander.kill()


def test_a_callable_is_logged_timed_out_and_survived():
    def simulator(y):
        print("solving")
        if y[0] < 0.25:
            os._exit(9)
        time.sleep(60 * (y[0] > 0.75) if Path("slow").exists() else 0.2)
        return y if y[0] < 0.5 else 1 / 0

    with pytest.warns(bochner.Warning):
        runs = bochner.run(simulator, BOX, 4, workers=2)
    assert len(runs.values) == 1 and lines(f"runs/run-{runs.ids[0]:06d}/log.txt") == ["solving"]
    assert sorted(failure.cause[:15] for failure in runs.failed) == ["ZeroDivisionErr"] * 2 + ["its worker died"]
    Path("slow").touch()
    with pytest.warns(bochner.Warning):
        runs = bochner.run(simulator, BOX, 4, "other", workers=4, timeout=6)
    assert len(runs.values) == 1 and sum("timed out" in failure.cause for failure in runs.failed) == 1


def test_a_callable_that_cannot_be_pickled_runs_here():
    lock = threading.Lock()
    with pytest.warns(bochner.Warning, match="cannot be pickled"):
        assert bochner.run(lambda y: os.getpid() + lock.locked(), BOX, 3).values.tolist() == [os.getpid()] * 3


def test_a_callers_process_pool_takes_a_lambda_and_stays_open():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        runs = bochner.run(lambda y: y.sum(), BOX, 4, executor=executor)
        assert executor.submit(abs, -1).result() == 1 and (runs.values == runs.params.sum(axis=1)).all()


def test_runs_that_an_executor_cancels_stay_pending():
    executor = ThreadPoolExecutor(1)

    def simulator(y):
        time.sleep(0.5)
        executor.shutdown(wait=False, cancel_futures=True)
        return y

    with pytest.raises(OSError, match="Run it again"):
        bochner.run(simulator, BOX, 5, executor=executor)
    runs = bochner.read_runs("runs")
    assert (len(runs.values), len(runs.failed), runs.pending) == (1, 0, 4)


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    from distributed import Client, LocalCluster

    def simulator(y):
        with (tmp_path / "calls").open("a") as calls:
            print(y[0], file=calls)
        if len((tmp_path / "calls").read_text().split()) >= 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return y

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        runs = bochner.run(simulator, BOX, 12, executor=client)
    assert (runs.values == runs.params).all() and len(runs.values) == 12 and len(lines("calls")) in (13, 14)


STUDY = """
[inputs]
a = [0, 1]
b = [1, 2]
[simulator]
command = "echo {run} >> {here}/calls; while [ {run} -gt 7 ] && [ ! -e {here}/go ]; do sleep 0.05; done; echo {a} {b}"
[run]
n = 20
workers = 1
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_campaign_stopped_after_7_of_20_runs_only_the_rest(how, command):
    Path("study.toml").write_text(STUDY)
    # A test run that was started in the background would pass on its ignoring of SIGINT.
    code = (
        "import signal, runpy; signal.signal(2, signal.default_int_handler); runpy.run_module('bochner', None, "
        "'__main__')"
    )
    with subprocess.Popen([sys.executable, "-c", code, "run", "study.toml"], stderr=subprocess.PIPE) as first:
        wait_for(lambda: len(lines("calls")) == 8)
        assert "Another campaign" in command("run", "study.toml")[2]
        first.send_signal(how)
        assert b"Traceback" not in first.communicate()[1]
    assert len(bochner.read_runs("runs").values) == 7
    Path("go").touch()
    assert json.loads(command("run", "study.toml", "--json")[1])["finished"] == 20
    # After a kill the eighth run goes on alone, and its result is picked up. Otherwise it was ended, and starts again.
    assert list(map(int, lines("calls"))) == sorted([*range(1, 21)] + [8] * (how != signal.SIGKILL))


def test_a_full_disk_loses_nothing():
    code = "import bochner, numpy; bochner.run(lambda y: numpy.full(2000, y[0]), [(0, 1)], 30, workers=1)"

    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)); "
    first = subprocess.run([sys.executable, "-c", limit + code], capture_output=True, text=True)
    kept = bochner.read_runs("runs")
    assert "are safe" in first.stderr and 3 < len(kept.values) < 30 and not kept.failed
    subprocess.run([sys.executable, "-c", code], check=True)
    runs = bochner.read_runs("runs")
    assert (runs.values == runs.params).all() and len(runs.values) == 30
    assert np.isnan(runs.seconds[len(kept.values) - 1])  # the run that did not fit was recovered, not repeated


def test_a_result_that_was_cut_short_is_run_again(threads):
    bochner.write_design("design.csv", BOX, 2)
    for run, missing in [(1, 0), (2, 4)]:
        Path(f"runs/run-{run:06d}").mkdir()
        np.save(path := Path(f"runs/run-{run:06d}/.finished.npy"), [7.0, 7.0])
        os.truncate(path, path.stat().st_size - missing)
    assert bochner.run(np.zeros_like, BOX, 2, executor=threads).values.tolist() == [[7, 7], [0, 0]]


def test_a_store_refuses_what_would_mix_runs(threads):
    def run(simulator=np.sum, inputs=BOX, **options):
        return bochner.run(simulator, inputs, 4, executor=threads, **options)

    run()
    run(inputs={"a": stats.uniform(), "b": (1.0, 2.0)})
    for options, reason in [
        ({"inputs": BOX | {"b": (1.5, 3)}}, "b was uniform, 1 to 2"),
        ({"inputs": dict(reversed(BOX.items()))}, "they were a, b"),
        ({"simulator": np.prod}, "simulator has changed"),
        ({"seed": 1}, "seed 0"),
        ({"timeout": -1}, "timeout"),
        ({"simulator": "echo {a}"}, "uses {b}"),
        ({"simulator": Command("true", output="../out")}, "inside the run's folder"),
    ]:
        with pytest.raises(InputError, match=reason):
            run(**options)
    assert len(run(np.prod, reuse=True).values) == 4
    Path("mine/run-1").mkdir(parents=True)
    with pytest.raises(InputError, match="left alone"):
        run(store="mine")
    with closing(sqlite3.connect(Path("runs") / DATABASE)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer"):
        bochner.read_runs("runs")
    (Path("runs") / DATABASE).write_text("nonsense" * 100)
    with pytest.raises(InputError, match="damaged"):
        bochner.read_runs("runs")


def test_a_changed_script_or_template_is_noticed():
    Path("solve.sh").write_text("cat in")
    Path("in").write_text("{a} {b}")
    for name, store in [("solve.sh", "first"), ("in", "second")]:
        bochner.run(Command("sh solve.sh", "in"), BOX, 1, store)
        Path(name).write_text(Path(name).read_text() + "\n")
        with pytest.raises(InputError, match="solve.sh" if name == "solve.sh" else "template"):
            bochner.run(Command("sh solve.sh", "in"), BOX, 2, store)


def test_the_fingerprint_follows_code_and_constants_but_not_counters():
    def defined(source):
        exec(source, scope := {"__name__": "study"})
        return scope["f"]

    source = "K = 2\nn = 0\ndef g(y): return K * y\ndef f(y, p=1):\n global n; n += 1; return g(y) ** p"
    used = defined(source)
    used(1.0)
    assert fingerprint(used) == fingerprint(defined("# a comment\n" + source))
    changes = [("K = 2", "K = 3"), ("K * y", "K + y"), ("p=1", "p=2"), ("**", "*")]
    others = [*(defined(source.replace(*change)) for change in changes), partial(used, p=2), partial(used, p=3)]
    others += [bochner.problems.affine2(bochner.problems.unit_square(n)) for n in (3, 4)]
    assert len({fingerprint(each) for each in [used, *others]}) == 9
    assert others[-1].mass is not None
    assert fingerprint(others[-1]) == fingerprint(bochner.problems.affine2(bochner.problems.unit_square(4)))


def test_a_design_run_elsewhere(command):
    Path("study.toml").write_text("[inputs]\na = [0, 1]\nb = [1, 2]\n[run]\nn = 12\n")
    assert command("run", "study.toml", "--write-design", "design.csv")[0] == 0
    assert "left alone" in command("run", "study.toml", "--write-design", "design.csv")[2]
    design = np.loadtxt("design.csv", delimiter=",", skiprows=1)
    table = np.column_stack([design, design[:, 1] + design[:, 2], design[:, 1]])[::-1]
    np.savetxt("wrong.csv", table + np.array([0, 0.3, 0, 0, 0]), delimiter=",", header="run,a,b,u,v", comments="")
    assert "another design" in command("run", "study.toml", "--read-results", "wrong.csv")[2]
    np.savetxt("some.csv", table[:9], "%.17g", ";", header="Run;A;b;u;v", comments="")
    assert "9 runs finished, 0 failed, 3 still" in command("run", "study.toml", "--read-results", "some.csv")[1]
    Path("rest").mkdir()
    for row in table[9:]:
        np.save(f"rest/case_{row[0]:.0f}.npy", row[3:])
    assert (bochner.add_results("rest").values == table[::-1, 3:]).all()
    assert command("fit", "runs")[0] == 0 and bochner.load("model.npz").error < 1e-10


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[simulator]\ncomand = 'x'", "no key 'comand'"),
        ("[simulator]\ncommand = 'x'\nurl = 'y'", "exactly one"),
        ("[simulator]\npython = 'nothing.py:f'", "does not exist"),
        ("[simulator]\ncommand = 'true'\n[run]\nn = '5'", "wrong type"),
    ],
)
def test_a_bad_study_file(text, reason, command):
    Path("study.toml").write_text(f"[inputs]\na = [0, 1]\n{text}")
    code, _, error = command("run", "study.toml")
    assert code == 2 and reason in error


def test_a_store_of_the_released_format_still_opens(threads):
    for source in FORMATS.glob("1/store"):
        runs = bochner.read_runs(shutil.copytree(source, source.parent.name))
        assert (runs.values == runs.params**2).all() and runs.ids.tolist() == [1, 3] and runs.pending == 1
        assert [(failure.id, failure.cause) for failure in runs.failed] == [(2, "diverged")]
        again = bochner.run(np.square, runs.inputs, 6, source.parent.name, threads, retry=True, reuse=True)
        assert (again.values == again.params**2).all() and len(again.values) == 6
    assert runs.inputs.names == ("a", "b")


def test_a_store_of_format_2_opens_with_its_names():
    runs = bochner.read_runs(shutil.copytree(FORMATS / "2" / "store", "runs"))
    assert (runs.values["square"] == runs.params**2).all() and (runs.values["sum"] == runs.params.sum(axis=1)).all()
    assert runs.ids.tolist() == [1, 3] and runs.pending == 1 and "diverged" in runs.failed[0].cause
