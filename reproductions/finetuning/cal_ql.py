"""Cal-QL with the settings of its offline script, and then online."""

import common

if __name__ == "__main__":
    with common.finetuning(__doc__) as run:
        cal_ql = run.fit(common.offline_settings("cal_ql")(run.task, run.n_steps))
        run.report(cal_ql, "offline")
        # A step's return-to-go is known only once its episode has ended.
        run.report(run.finetune(cal_ql, whole_episodes=True), "fine-tuned")
