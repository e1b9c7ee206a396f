"""Takes what fails the disclosure rule out of a central baseline, before its file is saved."""

import torch

from mpcfed.analysis.procedures import as_script
from mpcfed.analysis.screening import Screening
from mpcfed.errors import RunError
from mpcfed.jobs.runner import Run
from mpcfed.jobs.script import Scripted
from mpcfed.learning.local.baselines import Baseline
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.privacy.subtraction import OwnFigures
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.schema import Rows


def screened(baseline: Baseline) -> TableWorkload | None:
    """Return the baseline's own workload, with no figure or weight of an input that fails.

    It returns None if the label fails, or all inputs do, since all weights then rest on too few.
    """
    workload, weighs = baseline.workload, baseline.plan.class_weights
    schema, rows = workload.schema, workload.training
    sums = statistics.first_sums(rows, schema)
    sums |= statistics.second_sums(rows, schema, sums)

    def screening(held: Rows) -> Screening:
        return Screening(schema, held, OwnFigures(), counts_classes=weighs)

    def job(held: Rows) -> Scripted[Arrays]:
        return Scripted(
            as_script(lambda known: screening(held).next_stage({**sums, **known}), dict)
        )

    # The rule's tests run on shares, so two sites with no rows join the one that has them all.
    jobs = map(job, (rows, Rows.none(schema), Rows.none(schema)))
    try:
        verdicts = Run.in_process(Parameters.choose(["a", "b", "c"])).answer(*jobs)
    except RunError:
        return None
    if not all(verdicts.get("classes enough", ())):
        return None
    workload.preprocessing = kept = screening(rows).preprocessing({**sums, **verdicts})
    if baseline.plan.image:  # whose weights belong to no single pixel, so it is fitted anew
        return Baseline(baseline.plan, schema, rows, kept).workload
    is_out = [not scale for scale in kept.scale[: len(schema.numeric_names)]]
    is_out += [share is None for column in kept.frequencies for share in column]
    next(workload.model.parameters()).detach()[:, torch.tensor(is_out)] = 0
    return workload
