"""What two lying sites of ten cost a model of MNIST, and what the bound costs with no liar.

It runs examples/studies/liars.toml through the checked protocol, and fails if a target is missed.
"""

import argparse
import sys
from pathlib import Path
from statistics import mean

from page import ROOT, progress, show

from mpcfed.study.planning import plan_study
from mpcfed.study.running import run_study

# The most points of accuracy that a checked run may lose against a clean, unchecked one.
MOST_LOST = {"none": 1, "exceed": 1, "reverse": 5, "drift": 5, "undo": 5}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds mnist_5k.csv.gz")
    parser.add_argument("--out", type=Path, default=Path("liars-results"), help="keeps the runs")
    options = parser.parse_args()
    planned = plan_study(ROOT / "examples" / "studies" / "liars.toml", options.data)
    study = run_study(planned, options.out, lambda event: progress(event["case"]))
    rows, clean, has_missed = [], None, False
    for _, case in study.cases():
        liars, attack = case.settings.get("liars", 0), case.settings["attack"]
        row = {"liars": liars, "attack": attack}
        results = [study.found[key] for key in case.runs["federated"]]
        found = [100 * result.metrics["accuracy"] for result in results if not result.error]
        if len(found) < len(results):
            rows.append(row | {"accuracy, %": "a run failed"})
            has_missed |= bool(liars) or not clean
            continue
        clean = clean or found
        lost = mean(clean) - mean(found)
        each = ", ".join(f"{a - b:.1f}" for a, b in zip(clean, found, strict=True))
        rows.append(row | {"accuracy, %": mean(found), "lost": f"{lost:.1f}", "by seed": each})
        has_missed |= bool(liars) and lost > MOST_LOST[attack]
    show(planned.index.title, rows)
    sys.exit("a target was missed" if has_missed else 0)


if __name__ == "__main__":
    main()
