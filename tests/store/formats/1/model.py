import os
import signal

import numpy as np


def simulate(a, b, seed):
    """Log the run to the file that CALLS names, or die outright once that file has KILL_AFTER lines."""
    with open(os.environ["CALLS"], "a+") as log:  # noqa: PTH123
        log.seek(0)
        if len(log.readlines()) == int(os.environ.get("KILL_AFTER", -1)):
            os.kill(os.getpid(), signal.SIGKILL)
        log.write(f"{seed}\n")
    return {"y": np.sin(3 * a) + np.log10(b) ** 2 + np.random.default_rng(seed).normal(0, 0.02)}
