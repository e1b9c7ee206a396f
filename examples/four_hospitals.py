"""Four hospitals learn to detect heart disease, then score the patients of the table.

    python examples/four_hospitals.py heart.csv OUT

heart.csv joins the four files of UCI's Heart Disease data (Janosi, Steinbrunn, Pfisterer and
Detrano), with a `hospital` column and the label `disease`.
"""

import json
import subprocess
import sys

table, out = sys.argv[1:]
mpcfed = [sys.executable, "-m", "mpcfed"]

columns = ["--label", "disease", "--site-column", "hospital"]
printed = subprocess.check_output([*mpcfed, "simulate", table, *columns, "--out", out, "--json"])
summary = json.loads(printed)
print(f"AUC {summary['metrics']['auc']:.3f} on the held-out patients of all four hospitals")

subprocess.check_call([*mpcfed, "predict", summary["model"], table, "--out", f"{out}/scores.csv"])
print(f"Every patient's score is in {out}/scores.csv")
