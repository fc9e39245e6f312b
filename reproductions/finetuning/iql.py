"""IQL with the settings of its offline script, and then online."""

import common

if __name__ == "__main__":
    with common.finetuning(__doc__) as run:
        # The actor's rate falls over both stages: at zero, it would learn nothing online.
        n_updates = run.n_steps + run.options.n_online_steps
        iql = run.fit(common.offline_settings("iql")(run.task, n_updates))
        run.report(iql, "offline")
        run.report(run.finetune(iql), "fine-tuned")
