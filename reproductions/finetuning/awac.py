"""AWAC with the config's defaults, offline and then online."""

import common

from d3rl.algos import AWACConfig

if __name__ == "__main__":
    with common.finetuning(__doc__) as run:
        awac = run.fit(AWACConfig())
        run.report(awac, "offline")
        run.report(run.finetune(awac), "fine-tuned")
