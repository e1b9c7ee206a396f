"""What the scripted attacks have in common: four sites, of which one may lie and one drop out."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from mpcfed.protocol.messages import Message
from mpcfed.tools.evidence.trial import Ending, Rewrite, Trial
from mpcfed.tools.evidence.verdict import require
from mpcfed.tools.evidence.world import parameters_for

FOUR = parameters_for(4, colluders=1, dropouts=1)
EVERYONE = frozenset(range(FOUR.sites))
LIAR, COORDINATOR = 3, FOUR.coordinator


def change(
    kind: type[Any], to: Collection[int] = EVERYONE, **fields: Callable[[Any], object] | object
) -> Rewrite:
    """Replace fields in each message of a kind to these parties: by values, or functions of it."""

    def rewrite(sender: int, recipient: int, message: Any) -> Message:
        if type(message) is kind and recipient in to:
            values = {name: new(message) if callable(new) else new for name, new in fields.items()}
            message = replace(message, **values)
        changed: Message = message
        return changed

    return rewrite


def expect(trial: Trial, *endings: Ending, cause: str = "") -> Trial:
    """Play it. `cause` must be in an error or a refusal of an honest party."""
    ending = trial.play()
    require(ending in endings, ": ".join([f"a run ended {ending}", *trial.errors]))
    refusals = [text for party, _, text in trial.refusals if party not in trial.corrupt]
    require(cause in " ".join(trial.errors + refusals), f"no honest party said {cause!r}")
    return trial
