"""The process of one trial.

Its first argument is the sweep's folder. The sweep writes the pickled trial to its standard input.
"""

import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import torch

_SECONDS_TO_SAVE = 20


def _end_with_parent() -> None:
    """Exit once standard input closes, which means that the sweep was killed.

    A trial that outlived its sweep would keep its folder locked.
    """
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)  # a running fit writes a checkpoint first
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)


def main() -> None:
    out, trial = Path(sys.argv[1]), pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(trial.threads)
    try:
        trial.prepare()
        trial.keep(out, trial.run(out))
    except Exception as error:
        trial.keep(out, {"error": f"{type(error).__name__}: {error}"})
        raise
