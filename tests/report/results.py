"""Records and studies with made-up figures, which need no training."""

import base64
import hashlib
import html
import re

from mpcfed.analysis.scores import Curve, Scores
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.record import Record, RoundRecord, SiteRecord
from mpcfed.study.results import INDEX_FILE, Experiment, Index, Result, Runs, StudyCase, TableFacts

ODD = "=1+$\\frac{$<script>alert(1)</script>\x1b"  # a formula, bad mathtext, HTML and an escape
SITES = "north", "south", "west"
PRIVACY = {"mode": "local", "epsilon": 2, "rows": dict.fromkeys(SITES, 9)}


def scores(auc, rows=2000):
    points = [0, 0.5, 1]
    return Scores(
        metrics={"accuracy": auc - 0.05, "auc": auc, "loss": 1 - auc, "rows": rows},
        curves=[
            Curve(label=1, auc=auc, false_positive_rate=points, recall=points, precision=points)
        ],
        confusion=[[rows // 4] * 2] * 2,
    )


def record(auc=0.9, epsilon=None, seed=0, **more):
    rounds = [
        RoundRecord(
            round=number,
            metrics=scores(auc - 0.3 + number / 10).metrics,
            epsilon=epsilon and epsilon * number / 3,
            seconds=0.5,
            sent_bytes=2000,
        )
        for number in (1, 2, 3)
    ]
    fields = {
        "plan": Plan(seed=seed, privacy=PRIVACY if epsilon else None),
        "protocol": "shamir",
        "label": "ill",
        "classes": ["no", "yes"],
        "sites": [SiteRecord(name=name, rows=80, class_counts=[50, 30]) for name in SITES],
        "rounds": rounds,
        "model_round": 3,
        "scores": scores(auc),
        "epsilon": epsilon,
    }
    return Record(**fields | more)


def write_study(folder, cases, name="experiment", synthetic=False, classes=("no", "yes")):
    """A case is settings, and each method's AUC by repeat: None has failed, ... is to come."""
    runs, listed = Runs(folder), []
    for settings, methods in cases:
        keys = {}
        for method, aucs in methods.items():
            spent = settings.get("epsilon") if method == "federated" else None
            for seed, auc in enumerate(aucs):
                key = hashlib.sha256(repr((settings, method, seed)).encode()).hexdigest()[:20]
                keys.setdefault(method, []).append(key)
                if auc is None:
                    runs.save(key, Result(error="it diverged"))
                elif auc is not ...:
                    alone = {"north": scores(auc - 0.04), "west": scores(auc + 0.04)}
                    sites = [SiteRecord(name=n, rows=80, scores=scores(auc)) for n in SITES]
                    run = record(auc, spent, seed, classes=list(classes), alone=alone, sites=sites)
                    run.save(runs.record_path(key))
                    costs = {"rounds": 3, "cpu_s": 1, "sent_bytes_per_site": 6000, "epsilon": spent}
                    runs.save(key, Result(seed=seed, metrics=scores(auc).metrics, **costs))
        listed.append(StudyCase(settings={"sites": 3} | settings, runs=keys))
    varied = list(dict.fromkeys(key for settings, _ in cases for key in settings))
    table = TableFacts(name=name, synthetic=synthetic, rows=9, label=name, classes=list(classes))
    experiments = [Experiment(name=name, varied=varied, cases=listed)]
    (folder / INDEX_FILE).write_text(
        Index(title=name, table=table, experiments=experiments).model_dump_json()
    )
    return folder


def words(page):
    """What a reader of the HTML sees, outside its plots."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def plots(page):
    return [base64.b64decode(svg).decode() for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]
