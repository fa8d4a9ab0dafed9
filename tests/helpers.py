import time
from pathlib import Path

import numpy as np

import bochner

FORMATS = Path(__file__).parent / "formats"


def relative(predicted, truth, gram=None):
    def squared(fields):
        fields = np.reshape(fields, (len(fields), -1))
        return np.sum(fields * (fields if gram is None else (gram @ fields.T).T))

    return np.sqrt(squared(predicted - truth) / squared(truth))


def fit_function(function, inputs, runs, seed=0, **options):
    """A fit to random runs of `function`, and its true error on 2,000 others."""
    laws = inputs if isinstance(inputs, bochner.Inputs) else bochner.Inputs(inputs)
    params, test = laws.sample(runs, seed), laws.sample(2000, 999)
    s = bochner.fit(params, function(params), inputs, **{"effort": "quick"} | options)
    return s, relative(s.predict(test), function(test), options.get("gram"))


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def bump(x):
    """A smooth field of 30 values."""
    nodes = np.linspace(0, 1, 30)
    return np.exp(x[:, :1] * np.sin(3 * nodes)) + np.cos(x[:, 1:2] + x[:, :1] * nodes)


def evaluated(net, x):
    values = np.asarray(x, dtype=float).T
    for weights, shift in net.layers[:-1]:
        values = np.maximum(weights @ values + shift[:, None], 0)
    return (net.layers[-1][0] @ values + net.layers[-1][1][:, None]).T


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def write_csv(name, header, *columns):
    rows = zip(*(part for column in columns for part in np.reshape(column, (len(column), -1)).T.tolist()), strict=True)
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]).lstrip("\n") + "\n")
