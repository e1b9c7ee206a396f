"""The mean and deviation of three towns' waiting times (synthetic), with only sums opened."""

import numpy as np

import mpcfed

generator = np.random.default_rng(0)
towns = [generator.gamma(4, days, rows) for days, rows in ((3, 120), (5, 800), (8, 45))]

totals = mpcfed.secure_sum({"rows": len(days), "days": days.sum()} for days in towns)
mean = totals["days"] / totals["rows"]
squares = mpcfed.secure_sum(((days - mean) ** 2).sum() for days in towns)

print(f"secure: {mean:.9f} {np.sqrt(squares / (totals['rows'] - 1)):.9f}")
print(f"joined: {np.concatenate(towns).mean():.9f} {np.concatenate(towns).std(ddof=1):.9f}")
