"""PATE (Papernot and others): teachers vote on public images, and only the winners are opened.

python pate.py TABLE EPSILON    # a CSV of square images' pixels, with the class's number last

Ten sites each train teachers on disjoint parts of their rows. A student learns from the teachers'
noisy votes on unlabelled public images. The counts of votes and their noise stay shared.
"""

import math
import secrets
import sys

import numpy as np
import polars as pl
import torch
from sklearn.linear_model import RidgeClassifier

import mpcfed
from mpcfed.learning.models.scattering import image_features
from mpcfed.learning.plans.image import Image
from mpcfed.privacy.accounting import calibrate, epsilon_of
from mpcfed.privacy.ledger import Charge
from mpcfed.privacy.noise import SecureRandom
from mpcfed.protocol.parameters import Parameters

SITES, TEACHERS, QUERIES, CLASSES, DELTA = 10, 20, 100, 10, 1e-5  # TEACHERS is for each site


def teachers_votes(features, labels, queries):
    """Count one site's votes. A teacher votes for the class of its nearest row."""
    # Each row draws its teacher by itself, so a row that is added or removed changes only one.
    teacher_of = np.array([secrets.randbelow(TEACHERS) for _ in labels])
    votes = np.zeros((len(queries), CLASSES))
    for own in (teacher_of == teacher for teacher in np.unique(teacher_of)):
        nearest = (queries @ features[own].T).argmax(axis=1)
        votes[np.arange(len(queries)), labels[own][nearest]] += 1
    return votes


def noisy_winners(votes_by_site, epsilon):
    """Return each query's winning class, and the epsilon that all of them together cost a row."""
    sites, queries = len(votes_by_site), len(votes_by_site[0])

    def cost(noise):
        return epsilon_of([Charge(noise, 1, queries)], DELTA)

    noise = calibrate(cost, epsilon)
    # A teacher who changes its vote moves two counts by one. Colluders know their own parts of the
    # noise, so the other sites' parts must be enough.
    honest = sites - Parameters.choose([f"site {n}" for n in range(sites)]).colluders
    deviation = noise * math.sqrt(2 / honest)
    noised = [
        votes + deviation * SecureRandom().normal(votes.size).reshape(votes.shape)
        for votes in votes_by_site
    ]
    bound = TEACHERS + 10 * deviation  # which no draw reaches
    return mpcfed.secure_compute(lambda counts: counts.argmax(axis=1), noised, bound), cost(noise)


if __name__ == "__main__":
    table = np.random.default_rng().permutation(pl.read_csv(sys.argv[1]).to_numpy())
    side, labels = math.isqrt(table.shape[1] - 1), table[:, -1].astype(int)
    images = torch.tensor(table[:, :-1], dtype=torch.float32).view(-1, side, side)
    features = image_features(images, Image(side, side)).numpy()
    public, test, private = np.split(np.arange(len(table)), [QUERIES, QUERIES + len(table) // 5])

    parts = np.array_split(private, SITES)
    votes = [teachers_votes(features[own], labels[own], features[public]) for own in parts]
    winners, epsilon = noisy_winners(votes, float(sys.argv[2]))
    student = RidgeClassifier(alpha=50).fit(features[public], winners)

    print(f"epsilon: {epsilon:.3f} for a row, at delta = {DELTA:g}")
    print(f"right labels: {np.mean(winners == labels[public]):.3f}")
    print(f"student's accuracy: {student.score(features[test], labels[test]):.3f}")
