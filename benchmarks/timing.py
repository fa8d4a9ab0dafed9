import time

import numpy as np


def timed(job, repeats=1):
    """The median time, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - started)
    return float(np.median(times)), result
