"""A campaign on Slurm: a Dask scheduler in this process, and Dask workers in batch jobs.

dask-jobqueue starts the scheduler and writes the job script. The jobs are submitted and watched here, because its
adaptive scaling only logs a refused submission, and replaces neither a job that never connects nor one that had
several worker processes.
"""

import os
import re
import shlex
import shutil
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import dask
import distributed
from dask_jobqueue.slurm import SLURMCluster, SLURMJob

from bochner.campaign.attempts import Outage
from bochner.campaign.tls import IsolatedSocket
from bochner.errors import InputError, checked_count, counted, extra, warn

# A job is not replaced once it and its predecessors, this many in all, have ended with no run ending meanwhile.
TRIES = 3
# Seconds between calls of squeue, which loads a controller that all users share.
QUEUE_POLL = 5.0
# A busy controller drops some requests, so squeue may fail this many times in a row: for a minute or more.
MOST_SQUEUE_FAILURES = 12
# Seconds that a Slurm command may take. Slurm's own time-out for a message is 10 s by default.
COMMAND_TIMEOUT = 60.0
# Seconds that a worker holds back a failure. Slurm signals a job's processes one by one, so a simulator may die first.
FAILURE_DELAY = 1.0
# The lines of a job's log that an error quotes: enough for the end of a traceback.
LOG_LINES = 15
# squeue's final states. It forgets a job some minutes after its end, and the job's state is then GONE.
GONE = "GONE"
ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("TIMEOUT", GONE),
}
KEYS_PREFIX = ".keys-"

# Set on import, since workers make their own TLS contexts, and import this module for their class.
ssl.SSLContext.sslsocket_class = IsolatedSocket


class _WithoutHTTP:
    """Dask serves unauthenticated HTTP even with its dashboard off, and has no setting against that."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class Scheduler(_WithoutHTTP, distributed.Scheduler):
    pass


class Worker(_WithoutHTTP, distributed.Worker):
    pass


class _Connections(distributed.SchedulerPlugin):
    """The job of each connected worker, and the jobs that have ever had one."""

    def __init__(self) -> None:
        self.jobs: dict[str, str] = {}
        self.seen: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        if name := re.match(r"job-(\d+)", str(scheduler.workers[worker].name)):
            self.jobs[worker] = name[1]
            self.seen.add(name[1])

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        self.jobs.pop(worker, None)


@dataclass
class Job:
    id: str
    tries: int  # its number among the jobs that have replaced each other since a run last ended
    state: str = "PENDING"
    reason: str = "None"


class Slurm:
    """An executor for `make_attempt`, from a study's [cluster] table. Nothing starts until a run is submitted, and
    jobs are submitted, replaced and released in `check`."""

    def __init__(self, table: dict[str, Any], study: Path, store: Path) -> None:
        self.options, self.study = dict(table), study
        self.most_jobs = checked_count(self.options.pop("jobs", 1), f"{study}: in [cluster], jobs")
        self.options.pop("n_workers", None)  # the number of jobs follows the number of runs
        self.folder = store.resolve() / "jobs"
        logs = self.options.pop("log_directory", None)
        self.logs = study.parent.resolve() / Path(str(logs)).expanduser() if logs else self.folder
        self.resources = ExitStack()
        self.connections = _Connections()
        self.executor: Any = None
        self.jobs: list[Job] = []
        self.ended: list[Job] = []  # and not yet replaced
        self.futures: set[Future[Any]] = set()
        self.has_progressed = False
        self.next_poll = 0.0
        self.squeue_failures = 0

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        if self.executor is None:
            self._start()
        future: Future[Any] = self.executor.submit(_attempt_in_job, function, *arguments)
        self.futures.add(future)
        future.add_done_callback(self._on_done)
        return future

    def check(self) -> str | None:
        """Keep as many jobs as the runs need. While no worker is connected, it says what the jobs are doing, or raises
        OSError if none will connect."""
        if time.monotonic() >= self.next_poll:
            self._read_queue()
            self._scale()
            self.next_poll = time.monotonic() + QUEUE_POLL
        if self.connections.jobs or not self.jobs:
            return None
        if waiting := [job for job in self.jobs if job.state == "PENDING"]:
            reasons = ", ".join(sorted({job.reason for job in waiting} - {"None"}))
            status = f"{counted(len(waiting), 'job is', 'jobs are')} waiting in the queue"
            return f"{status} ({reasons})" if reasons else status
        return f"{counted(len(self.jobs), 'job has', 'jobs have')} started, but no worker is connected. See {self.logs}"

    def close(self) -> None:
        with self.resources:
            self._cancel(self.jobs)

    def _start(self) -> None:
        options = dict(self.options)
        self.logs.mkdir(parents=True, exist_ok=True)
        arguments = ["--no-dashboard", "--worker-class", f"{__name__}.Worker"]
        try:
            arguments += self._secure(options)
            if not {"dashboard", "dashboard_address"} & set(options.get("scheduler_options", {})):
                options["scheduler_cls"] = partial(Scheduler, dashboard=False)
            cluster = self.resources.enter_context(SLURMCluster(**options))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.study}: [cluster]: {error}") from None
        cluster.scheduler.add_plugin(self.connections, name="bochner-connections")
        self.client = self.resources.enter_context(distributed.Client(cluster, set_as_default=False))

        job_options = cluster.new_spec["options"]
        configured = dask.config.get(f"jobqueue.{job_options['config_name']}.worker-extra-args", None) or []
        arguments += job_options.get("worker_extra_args", job_options.get("extra", configured))
        address = cluster.scheduler.contact_address or cluster.scheduler.address
        # The key files are among the arguments already: dask-jobqueue would not quote their paths.
        job_options = job_options | {"security": None, "worker_extra_args": arguments}
        job = SLURMJob(address, name="job-$SLURM_JOB_ID", **job_options)
        self.runs_per_job = job.worker_processes * max(1, job.worker_process_threads)
        self.script = job.job_script() + "\n"
        self.executor = self.client.get_executor(pure=False)

    def _secure(self, options: dict[str, Any]) -> list[str]:
        """Put temporary TLS credentials into the cluster's options, and return the workers' arguments for them."""
        security, protocol = options.pop("security", None), options.get("protocol", "tls://")
        if security is not None and not isinstance(security, bool):
            raise ValueError(f"security must be true or false, not {security!r}.")
        if security is False:
            return []
        if security is None and not str(protocol).startswith("tls"):
            warn(f"With protocol = {protocol!r} the cluster is not authenticated. Set security = false to accept that.")
            return []
        extra("cryptography", "cluster")
        self.folder.mkdir(parents=True, exist_ok=True)
        for stale in self.folder.glob(f"{KEYS_PREFIX}*"):  # of a campaign that was killed
            shutil.rmtree(stale, ignore_errors=True)
        parent = Path(os.path.expandvars(options.get("shared_temp_directory", self.folder))).expanduser()
        private = self.resources.enter_context(
            tempfile.TemporaryDirectory(prefix=KEYS_PREFIX, dir=parent.resolve(), ignore_cleanup_errors=True)
        )
        temporary = distributed.Security.temporary()
        key, certificate = Path(private, "key.pem"), Path(private, "certificate.pem")
        for path, text in ((key, temporary.tls_worker_key), (certificate, temporary.tls_worker_cert)):
            path.touch(mode=0o600)
            path.write_text(text, encoding="ascii")
        files = {"tls_ca_file": str(certificate)}
        for role in ("client", "scheduler", "worker"):
            files |= {f"tls_{role}_key": str(key), f"tls_{role}_cert": str(certificate)}
        options["security"] = distributed.Security(require_encryption=True, **files)
        arguments = ("--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key)
        return [shlex.quote(str(argument)) for argument in arguments]

    def _on_done(self, future: Future[Any]) -> None:
        """Called in Dask's thread."""
        if not future.cancelled() and future.exception() is None and not isinstance(future.result()[0], Outage):
            self.has_progressed = True
        self.futures.discard(future)

    def _read_queue(self) -> None:
        if not self.jobs:
            return
        try:
            # By user, since squeue fails when asked for a job that it has forgotten.
            listed = _call("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "-o", "%i %T %r")
        except OSError as error:
            self.squeue_failures += 1
            if self.squeue_failures >= MOST_SQUEUE_FAILURES and not self.connections.jobs:
                raise _stopped(str(error)) from None
            return
        self.squeue_failures = 0
        states = {row[0]: row[1:] for row in re.findall(r"^(\d+) (\S+) (.*)$", listed, re.MULTILINE)}
        for job in self.jobs:
            job.state, job.reason = states.get(job.id, (GONE, "None"))
        self.ended += [job for job in self.jobs if job.state in ENDED]
        self.jobs = [job for job in self.jobs if job.state not in ENDED]

    def _scale(self) -> None:
        """A failure stops the campaign only when no worker is connected, so that runs under way can finish."""
        if self.has_progressed:
            self.has_progressed = False
            self.ended = []
            for job in self.jobs:
                job.tries = 0
        exhausted = [job for job in self.ended if job.tries >= TRIES]
        if exhausted and not self.connections.jobs:
            raise _stopped(self._cause(exhausted[-1]))
        wanted = min(self.most_jobs, ceil(len(self.futures) / self.runs_per_job))
        if len(self.jobs) > wanted:
            self._release(len(self.jobs) - wanted)
        for _ in range(wanted - len(self.jobs) - len(exhausted)):
            replaced = next((job for job in self.ended if job.tries < TRIES), None)
            try:
                self.jobs.append(Job(self._sbatch(), tries=replaced.tries + 1 if replaced else 1))
            except OSError as error:
                if self.connections.jobs:
                    return
                raise _stopped(str(error)) from None
            if replaced:
                self.ended.remove(replaced)

    def _release(self, count: int) -> None:
        """Cancel up to `count` jobs that have no run, beginning with those that are not connected."""
        busy = {self.connections.jobs.get(worker) for worker, runs in self.client.processing().items() if runs}
        idle = [job for job in reversed(self.jobs) if job.id not in busy]
        idle.sort(key=lambda job: job.id in self.connections.seen)
        self._cancel(idle[:count])

    def _cancel(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        with suppress(OSError):  # a job that is left ends by itself once its worker finds no scheduler
            _call("scancel", *(job.id for job in jobs))
        self.jobs = [job for job in self.jobs if job not in jobs]

    def _sbatch(self) -> str:
        log = str(self.logs).replace("%", "%%") + "/%j.log"
        printed = _call("sbatch", "--parsable", f"--output={log}", f"--error={log}", script=self.script)
        if not (found := re.search(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?$", printed, re.MULTILINE)):
            raise OSError(f"sbatch gave no job number: {printed.strip()}")
        return found[1]

    def _cause(self, job: Job) -> str:
        log = self.logs / f"{job.id}.log"
        try:
            with log.open("rb") as written:
                written.seek(max(0, log.stat().st_size - 200 * LOG_LINES))
                tail = "\n".join(written.read().decode(errors="replace").strip().splitlines()[-LOG_LINES:])
        except OSError:
            tail = "(There is no such file. Do the nodes see this folder?)"
        if job.id not in self.connections.seen:
            cause = "ended without connecting to the scheduler"
        elif job.state == "TIMEOUT" or "DUE TO TIME LIMIT" in tail:
            cause = "met the walltime before a run could finish. Raise walltime in [cluster]"
        else:
            cause = "ended before a run could finish"
        return f"After {TRIES} tries, job {job.id} ({job.state}) {cause}. The end of {log}:\n{tail or '(empty)'}"


def _attempt_in_job(function: Callable[..., Any], *arguments: Any) -> Any:
    outcome, seconds = function(*arguments)
    if isinstance(outcome, str):
        time.sleep(FAILURE_DELAY)  # if the job is being killed, the failure is lost with it and the run stays pending
    return outcome, seconds


def _call(program: str, *arguments: str, script: str = "") -> str:
    """What a Slurm command prints. If it fails, an OSError has its own message."""
    # These variables would filter squeue's list, and a job that is not listed counts as ended.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            [program, *arguments],
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=COMMAND_TIMEOUT,
        )
    except FileNotFoundError:
        raise OSError(f"{program} is not on the PATH. [cluster] needs a machine that can submit Slurm jobs.") from None
    except subprocess.TimeoutExpired:
        raise OSError(f"{program} gave no answer in {COMMAND_TIMEOUT:g} s.") from None
    if done.returncode:
        raise OSError(f"{program} failed with exit status {done.returncode}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def _stopped(cause: str) -> OSError:
    return OSError(f"The campaign stopped. Finished runs are kept, and the rest are still pending. {cause}")
