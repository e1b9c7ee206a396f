"""Times rounds of homomorphic aggregation with TenSEAL, with no transport. rivals.py runs it.

    python tenseal_round.py FOLDER ROUNDS

The settings are NVFlare's: CKKS of degree 8192, moduli of 60, 40 and 40 bits, a scale of 2**40, and
one key that all sites share. The server adds the ciphertexts, and every site decrypts the average.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tenseal

FOLDER, ROUNDS = Path(sys.argv[1]), int(sys.argv[2])
WEIGHTS = np.load(FOLDER / "weights.npy")
UPDATES = [np.load(FOLDER / f"{site}.npy") for site in range(len(WEIGHTS))]
PARTS = (WEIGHTS / WEIGHTS.sum()).tolist()

sites_key = tenseal.context(
    tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1
)
sites_key.global_scale = 2**40
servers_key = tenseal.context_from(sites_key.serialize(save_secret_key=False), n_threads=1)

seconds = []
for _ in range(ROUNDS):
    start, total = time.process_time(), None
    for update, part in zip(UPDATES, PARTS, strict=True):
        sent = tenseal.ckks_vector(sites_key, update * part).serialize()
        arrived = tenseal.ckks_vector_from(servers_key, sent)
        total = arrived if total is None else total.add_(arrived)
    returned = total.serialize()
    for _ in UPDATES:
        average = np.array(tenseal.ckks_vector_from(sites_key, returned).decrypt())
    seconds.append(time.process_time() - start)

np.save(FOLDER / "average.npy", average)
np.save(FOLDER / "bytes.npy", len(sent) + len(returned))
print(json.dumps(seconds))
