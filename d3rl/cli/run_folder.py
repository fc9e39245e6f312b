"""The models in the folder of a run."""

from pathlib import Path

from d3rl.logging.run_folder import BEST_FILE, FINAL_FILE, RunFolder, checkpoints


def chosen_model(run: Path) -> Path:
    """Return the path of the model that ``keep_best`` kept, or else of the latest model."""
    best, final = map(RunFolder(run).find, (BEST_FILE, FINAL_FILE))
    for path in (best, *reversed(checkpoints(run)), final):
        if path.is_file():
            return path
    raise ValueError(f"{run} holds no model. Pass the folder of one run, with its model_N.d3.")
