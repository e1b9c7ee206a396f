"""The median age of three hospitals' patients (synthetic). No count, and no total, is opened."""

import numpy as np

import mpcfed

generator = np.random.default_rng(0)
hospitals = [
    generator.binomial(110, part, rows) for part, rows in ((0.4, 300), (0.6, 951), (0.7, 40))
]


def median_age(counts):
    """The median is the number of ages that fewer than half of the patients are at or below."""
    return np.sum(2 * counts.cumsum() < counts.sum())


counts_by_age = [np.bincount(ages, minlength=111) for ages in hospitals]

print(f"secure: {mpcfed.secure_compute(median_age, counts_by_age)}")
print(f"joined: {np.median(np.concatenate(hospitals)):g}")
