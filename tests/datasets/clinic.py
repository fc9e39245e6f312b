"""A messy table of stays in a clinic, as people keep and save it."""

import numpy as np
import pandas as pd

DRUGS = ["aspirin", "fluids", "rest"]
FAMILIES = "ABCEIJKNRS"
CODES = [f"{family}{number:02}.{number % 3}" for family in FAMILIES for number in range(30)]
COLUMNS = {
    "episode": "Patient",
    "step": "Seen",
    "observations": ["Seen", "Temp", "Pulse", "Diagnosis", "Ward", "Smoker"],
    "action": "Drug",
    "reward": "Benefit",
    "cost": "Price",
    "ending": "terminal",
}


def best_drug(code):
    """The family of a diagnosis decides which drug helps."""
    return DRUGS[FAMILIES.index(code[0]) % 3]


def stays(count, seed=0, month=1, codes=CODES):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 7, count)
    patient, n = np.repeat(np.arange(count), lengths), lengths.sum()
    admitted = pd.Timestamp(2024, month, 1) + pd.to_timedelta(rng.integers(25, size=count), "D")
    hours = pd.Series(rng.integers(2, 20, n)).groupby(patient).cumsum()
    diagnosis, drug = rng.choice(codes, count)[patient], rng.choice(DRUGS, n)
    table = pd.DataFrame(
        {
            "Patient": [f"P{month}-{number}" for number in patient],
            "Seen": admitted[patient] + pd.to_timedelta(60 * hours + rng.integers(60, size=n), "m"),
            "Temp": rng.normal(37.5, 0.8, n).round(1),
            "Pulse": rng.normal(80, 12, n).round(),
            "Diagnosis": diagnosis,
            "Ward": rng.choice(["Süd", "Nord"], n),
            "Smoker": rng.choice(["yes", "no"], count)[patient],
            "Drug": drug,
            "Benefit": rng.normal(drug == [*map(best_drug, diagnosis)], 0.1).round(2),
            "Price": rng.uniform(0, 2000, n).round(2),
        }
    )
    for name in COLUMNS["observations"][1:]:
        table[name] = table[name].mask(rng.random(n) < 0.1)
    return table


def save(table, path):
    """Write an American CSV file, a German spreadsheet's, or a workbook."""
    if path.endswith(".xlsx"):
        table.to_excel(path, index=False)
    elif "german" in path:
        style = {"sep": ";", "decimal": ",", "encoding": "cp1252", "lineterminator": "\r\n"}
        table.to_csv(path, index=False, date_format="%d.%m.%Y %H:%M", **style)
    else:
        table.to_csv(path, index=False, date_format="%m/%d/%Y %I:%M %p")
    return path
