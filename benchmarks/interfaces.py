"""Each feature through the library, the command line, the server and ONNX, on a small and a large problem.

python benchmarks/interfaces.py [small] [large]

No constant of the library was chosen on either problem.
"""

import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import suite
import umbridge
from timing import timed

import bochner

POINTS = 2_000


def large():
    problem = bochner.problems.Diffusion(
        bochner.problems.AffinePrior(bochner.problems.sine_modes(40, 0.4, 1.5)), mesh=bochner.problems.unit_square(101)
    )
    return problem.sample(600)


def small():
    case = suite.case("flame")
    return case.params[:60], case.values[:60, ::8]


def measure(name, params, values, folder):
    def command(*words):
        words = [sys.executable, "-m", "bochner", *map(str, words)]
        return timed(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True))[0]

    def line(job, *times, remark=""):
        print(
            f"| {name} | {job} |",
            *(f"{t:.2g} s |" if t else "|" for t in (*times, 0, 0, 0)[:4]),
            f"{remark} |",
            flush=True,
        )

    rng = np.random.default_rng(0)
    points, sensors = rng.uniform(params.min(0), params.max(0), (POINTS, params.shape[1])), np.argsort(values.std(0))
    sensors = sensors[len(sensors) * np.array([6, 7, 8, 9]) // 10]
    sigma, observe = values[:, sensors].std(axis=0).mean() / 2, np.arange(values.shape[1]) == sensors[:, None]
    data = values[:50, sensors] + sigma * rng.standard_normal((50, 4))
    np.savez(folder / "runs.npz", params=params, values=values)
    for file, rows in [("points.npy", points), ("point.npy", points[:1]), ("data.npy", data)]:
        np.save(folder / file, rows)

    seconds, s = timed(lambda: bochner.fit(params, values))
    line(f"fit, {params.shape[0]} × {params.shape[1]} → {values.shape[1]:,}", seconds, command("fit", "runs.npz"))
    seconds, deviation = timed(lambda: bochner.export_onnx(s, folder / "model.onnx"))
    line("export", seconds, command("export", "model.npz"), remark=f"deviation {deviation:.0e}, error {s.error:.0e}")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    with bochner.Server(s, port=0) as server:
        threading.Thread(target=server.serve_forever).start()
        client, one, weights = umbridge.HTTPModel(server.url, "forward"), points[:1].tolist(), values[0].tolist()
        served = [timed(job, 30)[0] for job in (lambda: client(one), lambda: client.gradient(0, 0, one, weights))]
        server.shutdown()
    for count, file, repeats in [(1, "point.npy", 50), (POINTS, "points.npy", 3)]:
        library = timed(lambda: s.predict(points[:count]), repeats)[0]  # noqa: B023
        graph = timed(lambda: session.run(None, {"x": points[:count]}), repeats)[0]  # noqa: B023
        line(
            f"predict {count:,}",
            library,
            command("predict", "model.npz", file, "-o", "out.npy"),
            served[0] * (count == 1),
            graph,
        )
    line("gradient", timed(lambda: s.gradient(points[:1]), 10)[0], 0, served[1])

    def fresh():
        return bochner.load(folder / "model.npz")

    def statistics(s):
        return s.mean(), s.variance(), s.quantile([0.05, 0.95]), s.sobol().total_field

    line("statistics", timed(lambda: statistics(fresh()))[0], command("stats", "model.npz", "-o", "out.npy"))
    line(
        "report", timed(lambda: bochner.write_report(fresh(), folder / "page.html"))[0], command("report", "model.npz")
    )
    (setting, post), outputs = (
        timed(lambda: bochner.invert(s, observe=observe, noise=sigma)),
        ",".join(map(str, sensors + 1)),
    )
    whole = command("invert", "model.npz", "data.npy", "--noise", sigma, "--outputs", outputs)
    line("invert 50 data sets", setting + timed(lambda: post.expect(data))[0], whole)
    seconds, fast = timed(post.amortize)
    line("amortize", seconds, remark=f"score {fast.score:.2g}")
    fast.save(folder / "map.npz")
    bochner.export_onnx(fast, folder / "map.onnx")
    session, batch = onnxruntime.InferenceSession(folder / "map.onnx"), np.tile(data, (2_000, 1))
    np.save(folder / "batch.npy", batch)
    times = timed(lambda: fast.predict(batch), 3)[0], command("predict", "map.npz", "batch.npy", "-o", "out.npy")
    line("its map, 100,000 data sets", *times, 0, timed(lambda: session.run(["y"], {"x": batch}), 3)[0])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Problem | Job | Library | Command | Server | ONNX | |\n|---|---|---|---|---|---|---|")
    for make in (small, large):
        if make.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                measure(make.__name__, *make(), Path(scratch))
