"""FedMA's matching (Wang and others, 2020): like neurons are averaged with like.

Layer by layer, a site puts its trained neurons in the order that is nearest to the shared model's,
which leaves its network's function as it was. No layer grows, as that needs each site's neurons.
"""

from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.learning.strategies.interface import SiteWork, Strategy
from mpcfed.protocol.state import Arrays


class FedMA(Strategy):
    privacy_modes = ("local", "site")

    def require_fit(self, plan: Any) -> None:
        if not plan.hidden_sizes:
            raise InputError("fedma matches hidden neurons, so it needs a model such as mlp:64")

    def update(self, site: SiteWork) -> Arrays:
        shared = site.weights
        trained = {name: shared[name] + change for name, change in site.train().items()}
        return {name: new - shared[name] for name, new in match(trained, shared).items()}


def match(trained: Arrays, shared: Arrays) -> Arrays:
    """Return the trained model with each hidden layer's neurons in the shared model's order.

    Both models list each layer's weight and then its bias, from the inputs on.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and a plan imports this

    matched, names = dict(trained), list(shared)
    for weight, bias, following in zip(names[::2], names[1::2], names[2::2], strict=False):
        theirs, ours = (
            np.column_stack([model[weight], model[bias]]).astype(np.float64)
            for model in (shared, matched)
        )
        if not np.isfinite(ours).all():
            break  # the site will sit out
        # The least squared distance is the greatest inner product.
        order = linear_sum_assignment(theirs @ ours.T, maximize=True)[1]
        matched[weight], matched[bias] = matched[weight][order], matched[bias][order]
        matched[following] = matched[following][:, order]
    return matched
