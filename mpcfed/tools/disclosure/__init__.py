"""Evidence for the disclosure rule: what a curious site can work out from all that it opens.

Each module whose name begins with `against_` lists its `ATTEMPTS` on one kind of job.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import partial

from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tools.disclosure.trial import Attempt, Limit
from mpcfed.tools.evidence.verdict import ClaimCheck, ClaimVerdict, require


def checks() -> list[ClaimCheck]:
    names = [each.name for each in pkgutil.iter_modules(__path__)]
    modules = [
        importlib.import_module(f"{__name__}.{n}") for n in names if n.startswith("against_")
    ]
    return [
        ClaimCheck(f"A curious site fails: {attempt.title}", partial(_try_both, attempt))
        if isinstance(attempt, Attempt)
        else ClaimCheck(f"It takes an operator: {attempt.title}", partial(_try_approved, attempt))
        for module in modules
        for attempt in module.ATTEMPTS
    ]


def verdicts() -> Iterator[ClaimVerdict]:
    return (each.verdict() for each in checks())


def _try_both(attempt: Attempt) -> str:
    require(not attempt.finds(Rule()), "it succeeded under the disclosure rule")
    require(attempt.finds(attempt.broken), "it fails without the rule too, and so shows nothing")
    return "It succeeds when the rule is broken, and fails under the rule."


def _try_approved(limit: Limit) -> str:
    approved: list[Statement] = []
    require(limit.finds(approved.append), "it fails even when it is approved, and so shows nothing")
    last = approved[-1]
    require(bool(last.cautions or last.on_trust), "it succeeded, and any policy could approve it")
    return "The rule does not stop it, so its last job waits for an operator's approval or trust."
