"""An outage is no failed run."""

import threading
import time

import pytest
from helpers import lines

import bochner
from bochner.campaign import execution

pytestmark = pytest.mark.usefixtures("scratch")
BOX = [(0, 1)] * 2


@pytest.fixture
def server(rng, monkeypatch):
    monkeypatch.setattr(execution, "PAUSES", (0.01,) * 4)
    params = rng.random((9, 2))
    with bochner.Server(bochner.fit(params, params, BOX), port=0) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def intercept(server, before):
    """Call `before(count)` ahead of each evaluation."""
    answer, calls = server.answer, []

    def intercepted(route, request):
        if route == "/Evaluate":
            calls.append(request)
            before(len(calls))
        return answer(route, request)

    server.answer = intercepted
    return calls


def down_between(first, last):
    def before(count):
        if first <= count <= last:
            raise ConnectionAbortedError  # the connection closes with no answer

    return before


def test_a_short_outage_is_ridden_out(server):
    intercept(server, down_between(5, 20))
    runs = bochner.run(server.url, BOX, 30)
    assert (len(runs), runs.failed) == (30, [])


def test_a_server_that_stays_down_leaves_its_runs_pending(server):
    calls = intercept(server, down_between(5, 10**6))
    with pytest.raises(OSError, match=r"after 4 tries.*196 runs are still pending"):
        bochner.run(server.url, BOX, 200)
    runs = bochner.read_runs("runs")
    assert (len(runs), runs.failed, runs.pending) == (4, [], 196) and len(calls) < 100
    del server.answer
    assert len(bochner.run(server.url, BOX, 200)) == 200


def test_time_in_a_servers_queue_is_not_the_runs_own(server):
    one_at_a_time = threading.Lock()

    def slowly(count):
        with one_at_a_time:
            time.sleep(0.15)

    intercept(server, slowly)
    assert len(bochner.run(server.url, BOX, 16, workers=8, timeout=0.5)) == 16


@pytest.mark.parametrize("ending", ["kill -TERM $$", "exit 75"])
def test_a_program_that_is_ended_from_outside_is_run_again(ending, monkeypatch):
    monkeypatch.setattr(execution, "PAUSES", (0.01,) * 4)
    runs = bochner.run(
        f"echo >> {{here}}/calls; [ $(wc -l < {{here}}/calls) -gt 2 ] || {ending}; echo 1", BOX, 2, workers=1
    )
    assert (len(runs), runs.failed, len(lines("calls"))) == (2, [], 4)
