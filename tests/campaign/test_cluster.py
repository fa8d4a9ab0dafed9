"""[cluster] on a mock Slurm, whose jobs are real Dask workers on the loopback interface."""

import os
import socket
import ssl
import stat
import sys
import time
from contextlib import suppress

import distributed
import numpy as np
import psutil
import pytest

import bochner
from bochner.campaign import cluster, execution
from bochner.campaign.study import read_study
from bochner.data.store import writing

# Runs one job, and keeps its state in a file. The walltime comes when a run makes the file `walltime`.
SLURMD = """
import os, subprocess, sys, time
from contextlib import suppress
from pathlib import Path
import psutil

queue, number = Path(__file__).parent, sys.argv[1]
with open(sys.argv[2].replace("%j", number), "w") as log:
    job = subprocess.Popen(["bash", queue / f"{number}.sh"], stdout=log, stderr=log)
endings = {queue / "walltime": "TIMEOUT", queue / f"{number}.cancel": "CANCELLED"}
state = "FAILED"
while job.poll() is None:
    time.sleep(0.02)
    for file in filter(Path.exists, endings):
        state = endings[file]
        # Slurm signals processes one by one. The worst order is the runs first, so that a worker sees them die.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(process.pid) != os.getsid(0):
                    process.terminate()
        time.sleep(0.05)
        frozen = set()  # so that none starts a child which would escape
        while running := set(psutil.Process().children(recursive=True)) - frozen:
            frozen |= running
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        file.unlink()
        job.wait()
(queue / f"{number}.new").write_text(f"{number} {state} None\\n")
(queue / f"{number}.new").replace(queue / f"{number}.state")
"""
ENQUEUE = """
number=$(( $(ls "$queue" | grep -c '[.]sh$') + 1 ))
cat > "$queue/$number.sh"
echo "$number PENDING Priority" > "$queue/$number.state"
echo $number
"""
START = f"""
echo "$number RUNNING None" > "$queue/$number.state"
for word; do case $word in --output=*) log=${{word#*=}};; esac; done
SLURM_JOB_ID=$number "{sys.executable}" "$queue/slurmd.py" $number "$log" > /dev/null 2>&1 &
"""
STUDY = """
[inputs]
a = [0, 1]

[cluster]
memory = "2GB"
scheduler_options = { host = "127.0.0.1" }
worker_extra_args = ["--host", "127.0.0.1"]
"""


class MockSlurm:
    def __init__(self, folder):
        self.queue, self.path = folder / "queue", folder / "my study" / "study.toml"
        self.queue.mkdir()
        self.path.parent.mkdir()
        (self.queue / "slurmd.py").write_text(SLURMD)
        self.install("sbatch", ENQUEUE + START)
        self.install("squeue", 'cat "$queue"/*.state')
        self.install("scancel", 'for number; do : > "$queue/$number.cancel"; done')

    def install(self, name, script):
        (self.queue / name).write_text(f'#!/bin/sh\nqueue="{self.queue}"\n{script}\n')
        (self.queue / name).chmod(0o755)

    def executor(self, table="cores = 1\nnanny = false"):
        self.path.write_text(STUDY + table)
        self.study = read_study(self.path)
        return self.study.executor()

    def run(self, executor, simulator="echo {a}", n=4):
        return bochner.run(simulator, self.study.inputs, n, self.study.store, executor)

    def states(self):
        return [path.read_text().split()[1] for path in sorted(self.queue.glob("*.state"))]

    def assert_all_pending(self, n=4):
        with writing(self.study.store, self.study.inputs) as store:
            assert len(store.pending(None)) == n
        assert not list(self.study.store.rglob("*.pem"))


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    mock = MockSlurm(tmp_path)
    monkeypatch.setenv("PATH", f"{mock.queue}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "QUEUE_POLL", 0.1)
    monkeypatch.setattr(execution, "POLL", 0.05)
    monkeypatch.setattr(execution, "PAUSES", (0.0,) * 4)
    yield mock
    for script in mock.queue.glob("*.sh"):
        script.with_suffix(".cancel").touch()
    for _ in range(200):
        if "RUNNING" in mock.states():
            time.sleep(0.05)


def listening(process):
    return [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]


def test_only_authenticated_ports_are_open_and_the_keys_are_private_and_removed(slurm):
    before = listening(psutil.Process())
    with slurm.executor("cores = 1") as executor:
        runs = slurm.run(executor)
        np.testing.assert_allclose(runs.values.ravel(), runs.params.ravel())

        (key,) = slurm.study.store.rglob("key.pem")
        assert stat.S_IMODE(key.stat().st_mode) == 0o600
        assert stat.S_IMODE(key.parent.stat().st_mode) == 0o700
        assert "PRIVATE KEY" not in (slurm.queue / "1.sh").read_text()

        (pid,) = executor.client.run(os.getpid).values()
        worker = psutil.Process(pid)
        ports = {*listening(psutil.Process()), *listening(worker), *listening(worker.parent())} - set(before)
        assert len(ports) == 3  # of the scheduler, the worker and its nanny
        stranger = ssl.create_default_context(cafile=key.with_name("certificate.pem"))
        stranger.check_hostname = False
        for address in ports:
            assert address.ip == "127.0.0.1"
            # With no certificate of its own, a client gets a TLS handshake and then no greeting from Dask.
            with stranger.wrap_socket(socket.create_connection(address, timeout=30)) as connection:
                greeting = b""
                with suppress(ssl.SSLError, ConnectionError):
                    greeting = connection.recv(1)
                assert not greeting
    assert not key.parent.exists()
    assert listening(psutil.Process()) == before
    assert (slurm.queue / "1.cancel").exists() or slurm.states() != ["RUNNING"]


def test_a_job_of_two_workers_is_replaced_at_its_walltime_and_no_run_fails(slurm):
    once = f"mkdir {slurm.queue}/once && touch {slurm.queue}/walltime && exec sleep 600"
    with slurm.executor("cores = 2") as executor:
        runs = slurm.run(executor, f"[ {{run}} = 2 ] && {once}; echo {{a}}", n=6)
        assert slurm.states() == ["TIMEOUT", "RUNNING"]
    assert len(runs.ids) == 6 and not runs.failed


def test_a_simulator_that_fails_while_its_job_is_being_killed_is_run_again(slurm):
    once = f"mkdir {slurm.queue}/once && touch {slurm.queue}/walltime && exit 1"
    with slurm.executor() as executor:
        runs = slurm.run(executor, f"{once}; echo {{a}}", n=2)
    assert len(runs.ids) == 2 and not runs.failed


def test_runs_longer_than_the_walltime_stop_the_campaign_and_stay_pending(slurm):
    with pytest.raises(OSError, match="met the walltime before a run could finish"), slurm.executor() as executor:
        slurm.run(executor, f"touch {slurm.queue}/walltime; sleep 600 && echo {{a}}")
    assert slurm.states() == ["TIMEOUT"] * cluster.TRIES
    slurm.assert_all_pending()


def test_a_refused_sbatch_stops_the_campaign_with_its_message(slurm):
    slurm.install("sbatch", "echo 'sbatch: error: invalid partition specified: nope' >&2; exit 1")
    with pytest.raises(OSError, match="invalid partition specified: nope"), slurm.executor() as executor:
        slurm.run(executor)
    slurm.assert_all_pending()


def test_a_missing_sbatch_stops_the_campaign(slurm, monkeypatch):
    (slurm.queue / "sbatch").unlink()
    monkeypatch.setenv("PATH", str(slurm.queue))
    with pytest.raises(OSError, match="sbatch is not on the PATH"), slurm.executor() as executor:
        slurm.run(executor, sum)
    slurm.assert_all_pending()


@pytest.mark.parametrize("squeue", ['cat "$queue"/*.state', 'cat "$queue"/*.state | grep RUNNING; true'])
def test_jobs_that_never_connect_stop_the_campaign_with_their_log(slurm, squeue):
    slurm.install("squeue", squeue)
    table = 'cores = 1\njobs = 2\nlog_directory = "logs"\njob_script_prologue = ["echo no such module >&2", "exit 1"]'
    with pytest.raises(OSError, match=r"without connecting.*\nno such module"), slurm.executor(table) as executor:
        slurm.run(executor)
    assert (slurm.path.parent / "logs" / "1.log").exists()
    slurm.assert_all_pending()


def test_a_wait_in_the_queue_is_reported_and_a_broken_squeue_ends_it(slurm, monkeypatch, capsys):
    monkeypatch.setattr(execution, "EXPLAINED_SILENCE", 0.0)
    slurm.install("sbatch", ENQUEUE)
    slurm.install(
        "squeue", 'mkdir "$queue/asked" 2> /dev/null || { echo no controller; exit 1; }; cat "$queue"/*.state'
    )
    with pytest.raises(OSError, match="no controller"), slurm.executor("cores = 2\njobs = 9") as executor:
        slurm.run(executor, n=5)
    assert "3 jobs are waiting in the queue (Priority)" in capsys.readouterr().err
    assert len(list(slurm.queue.glob("*.cancel"))) == 3


def test_jobs_that_are_no_longer_needed_are_cancelled(slurm):
    slurm.install("sbatch", ENQUEUE + f"[ $number = 1 ] || exit 0\n{START}")
    wait = f"until [ -e {slurm.queue}/2.cancel ]; do sleep 0.05; done"  # in whichever run comes second
    with slurm.executor("cores = 1\nnanny = false\njobs = 2") as executor:
        assert len(slurm.run(executor, f"mkdir {slurm.queue}/first || {wait}; echo {{a}}", n=2).ids) == 2
        assert slurm.states()[0] == "RUNNING"


def test_the_arguments_of_slurmcluster_reach_the_job_script(slurm):
    slurm.install("sbatch", ENQUEUE + "exit 1")
    table = 'cores = 4\nqueue = "short"\nwalltime = "01:00:00"\nsecurity = false'
    with pytest.raises(OSError, match="sbatch failed"), slurm.executor(table) as executor:
        slurm.run(executor)
    script = (slurm.queue / "1.sh").read_text()
    for text in ("-p short", "-t 01:00:00", "--cpus-per-task=4", "tcp://127.0.0.1:", "--host 127.0.0.1"):
        assert text in script


@pytest.mark.parametrize("key", ["colour = 1", "jobs = 0", 'security = "yes"'])
def test_a_wrong_key_is_named(slurm, key):
    with pytest.raises(bochner.InputError, match=key.split()[0]), slurm.executor(f"cores = 1\n{key}") as executor:
        slurm.run(executor)


def test_an_address_names_a_scheduler_that_is_running_already(slurm):
    scheduler = {"cls": cluster.Scheduler, "options": {"host": "127.0.0.1", "port": 0}}
    worker = {"cls": cluster.Worker, "options": {"host": "127.0.0.1", "nthreads": 1}}
    with (
        distributed.SpecCluster({"only": worker}, scheduler) as local,
        slurm.executor(f'address = "{local.scheduler_address}"') as executor,
    ):
        assert len(slurm.run(executor).ids) == 4
    assert not slurm.states()
