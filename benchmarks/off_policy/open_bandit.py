"""The uniform policy's click rate on the Open Bandit sample (Saito et al., 2021).

It is estimated from the logs of Bernoulli Thompson sampling, and was measured in the random logs.
"""

import sys

import numpy as np
import pandas as pd
import wheels
from scipy.stats import binomtest

import d3rl

ITEMS = {"all": 80, "men": 34, "women": 46}
FEATURES = ["position", *(f"user_feature_{i}" for i in range(4))]


def read(policy, campaign):
    member = f"obp/dataset/obd/{policy}/{campaign}/{campaign}.csv"
    return pd.read_csv(wheels.read("obp", "0.4.1", member)).rename_axis("visit").reset_index()


def percent(value, low, high):
    return f"{100 * value:.2f} ({100 * low:.2f} to {100 * high:.2f})"


def main():
    print("| Campaign | Measured | The answer | `wis` | Effective sample size |")
    print("|---" * 5 + "|")
    for campaign, count in ITEMS.items():
        logs = d3rl.datasets.from_table(
            read("bts", campaign),
            episode="visit",
            observations=FEATURES,
            categorical="position",
            action="item_id",
            action_labels=range(count),
            reward="click",
            ending="terminal",
            propensity="propensity_score",
        )
        report = d3rl.ope.evaluate(
            lambda x, n=count: np.full((len(x), n), 1 / n), logs, show_progress=False
        )
        clicks = read("random", campaign)["click"]
        cells = [percent(clicks.mean(), *binomtest(clicks.sum(), len(clicks)).proportion_ci())]
        for estimate in (report.estimate, report["wis"]):
            mark = "" if estimate.reliable else ", unreliable"
            cells.append(percent(estimate.value, estimate.low, estimate.high) + mark)
        print(f"| {campaign} | {' | '.join(cells)} | {report.effective_sample_size:.0f} |")
        for warning in report.warnings:
            print(f"{campaign}: {warning}", file=sys.stderr)


if __name__ == "__main__":
    main()
