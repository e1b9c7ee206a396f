"""The likelihoods of linear, logistic and Poisson regression, as one site adds to them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpcfed.analysis.regression.newton import GRIDS, Derivatives, Likelihood
from mpcfed.analysis.regression.precision import Reals

_LARGEST_GRADIENT = 2.0**8
_LARGEST_GAIN = 2.0**10
_NEGLIGIBLE_LOSS = 2.0**-24


class Family(Likelihood):
    """A generalised linear model with its canonical link. Its sums are divided by `weight`."""

    largest_information: float

    def __init__(
        self,
        names: Sequence[str],
        matrix: np.ndarray,
        outcome: np.ndarray,
        offset: np.ndarray,
        weight: float,
        sites: int,
    ) -> None:
        self.names, self.matrix, self.weight = names, matrix, weight
        self.outcome, self._offset = outcome, offset
        self._gradient, self._gain = Reals(_LARGEST_GRADIENT, sites), Reals(_LARGEST_GAIN, sites)
        self.information = Reals(self.largest_information, sites)
        self.bounds = dict.fromkeys(("gradient", "information", "gain"), self._gain.bound)

    @staticmethod
    @abstractmethod
    def moments(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcome's mean and its variance, given the linear predictor."""

    @staticmethod
    @abstractmethod
    def cumulant(linear: np.ndarray) -> np.ndarray:
        """Return the function whose two derivatives are those moments."""

    def first_guess(self) -> np.ndarray:
        """Return a linear predictor for the first step, which need not be one of the model's."""
        return np.zeros(len(self.outcome))

    def linear(self, beta: np.ndarray) -> np.ndarray:
        return np.asarray(self.matrix @ beta + self._offset)

    def variances(self, beta: np.ndarray) -> np.ndarray:
        return self.moments(self.linear(beta))[1]

    def residuals(self, beta: np.ndarray) -> np.ndarray:
        return np.asarray(self.outcome - self.moments(self.linear(beta))[0])

    def contribution(self, beta: np.ndarray, previous: np.ndarray | None) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            linear = self.linear(beta)
            guess = self.first_guess() if previous is None else linear
            means, variances = self.moments(guess)
            working = self.outcome - means + variances * (guess - linear)
            gradient = working @ self.matrix / self.weight
            information = (self.matrix.T * variances) @ self.matrix / self.weight
            gain = self._gain_since(previous, linear)
        fits = bool(
            np.abs(gradient).max() <= _LARGEST_GRADIENT
            and np.abs(information).max() <= self.largest_information
            and not np.isnan(gain)
        )
        return {
            "gradient": self._gradient.encode(np.where(fits, gradient, 0)),
            "information": self.information.encode_symmetric(np.where(fits, information, 0)),
            "gain": self._gain.encode(np.where(fits, gain, 0).clip(-_LARGEST_GAIN, _LARGEST_GAIN)),
            "overflows": not fits,
        }

    def derivatives(self, total: Any) -> Derivatives:
        has_gained = self._gain.decode(total["gain"]) >= -_NEGLIGIBLE_LOSS
        return Derivatives(
            self._gradient.decode(total["gradient"]),
            self.information.decode_symmetric(total["information"]),
            has_gained & ~(total["overflows"] > 0),
        )

    def _gain_since(self, previous: np.ndarray | None, linear: np.ndarray) -> float:
        """Return how far the log-likelihood has risen, with an allowance for the grid."""
        if previous is None or not previous.any():  # the first step is from a guess
            return 0
        before = self.linear(previous)
        gains = self.outcome * (linear - before) - self.cumulant(linear) + self.cumulant(before)
        gains += self.moments(before)[1] * np.square(self.matrix).sum(axis=1) * self.grid**2 / 4
        return float(gains.sum() / self.weight)


class Gaussian(Family):
    largest_information, is_quadratic, first_grid = 2, True, GRIDS[-1]

    @staticmethod
    def moments(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return linear, np.ones_like(linear)

    @staticmethod
    def cumulant(linear: np.ndarray) -> np.ndarray:
        return np.asarray(linear**2 / 2)


class Binomial(Family):
    largest_information = 0.5

    @staticmethod
    def moments(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, others = np.exp(-np.logaddexp(0, -linear)), np.exp(-np.logaddexp(0, linear))
        return means, means * others

    @staticmethod
    def cumulant(linear: np.ndarray) -> np.ndarray:
        return np.asarray(np.logaddexp(0, linear))


class Poisson(Family):
    largest_information = 2.0**6

    @staticmethod
    def moments(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (means := np.exp(linear)), means

    @staticmethod
    def cumulant(linear: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(linear))

    def first_guess(self) -> np.ndarray:
        """Start halfway between each count and what this site's own rate would give."""
        shares = np.exp(self._offset - np.logaddexp.reduce(self._offset, initial=-np.inf))
        expected = shares * max(self.outcome.sum(), 0.5)
        return np.asarray(np.log(np.maximum((self.outcome + expected) / 2, 1e-300)))


FAMILIES: dict[str, type[Family]] = {"gaussian": Gaussian, "binomial": Binomial, "poisson": Poisson}
