"""The process of one trial. Its first argument is the sweep's folder, and its input the trial."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch

from d3rl.tune.trial import Trial

_SECONDS_TO_SAVE = 20


def _end_with_parent() -> None:
    """The input closes when the sweep is killed. An orphan would keep its folder locked."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)  # a running fit writes a checkpoint first
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)


def main() -> None:
    out, trial = Path(sys.argv[1]), Trial.from_json(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(trial.threads)
    try:
        trial.keep(out, trial.run(out))
    except Exception as error:
        trial.keep(out, {"error": f"{type(error).__name__}: {error}"})
        raise
