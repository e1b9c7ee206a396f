"""A new analysis in one file: the part of all sites' patients who are older than the pooled mean.

python analysis.py                  # three made-up sites, in this process
python analysis.py FOLDER AGE...    # one real site, with its patients' ages
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mpcfed.federation.folder import Folder
from mpcfed.jobs.job import Job, RunSetup
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.state import JobState
from mpcfed.protocol.parameters import Parameters


@dataclass(frozen=True)
class Totals(JobState):
    patients: int | None = None
    years: float = 0
    older: int | None = None


class OlderThanMean(Job):
    state_type = Totals
    setup = RunSetup({"use": "older than the mean"})

    def __init__(self, ages):
        self.ages = np.array(ages, float)

    def next_step(self, turn):
        known = turn.state
        if known.patients is None:
            own = {"patients": np.array(len(self.ages)), "years": self.ages.sum()}
        elif known.older is None:
            own = {"older": (self.ages > known.years / known.patients).sum()}
        else:
            return None
        return turn.exact_sum("ages", own, lambda totals: replace(known, **totals))

    def answer(self, turn):
        return turn.state.older / turn.state.patients


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with Runner(Folder.load(Path(sys.argv[1]))) as runner:
            print(runner.run(OlderThanMean(sys.argv[2:])))
    else:
        jobs = map(OlderThanMean, [[34, 51, 80], [45, 47], [29, 62, 91]])
        print(Run.in_process(Parameters.choose(["a", "b", "c"])).answer(*jobs))
