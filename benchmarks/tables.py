"""Time and memory to load and encode a 50-column CSV file, beside polars' own read_csv.

python benchmarks/tables.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from mpcfed.cli.output import print_table
from mpcfed.tables.encoding import encode
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Schema

WORDS = ["north", "south", "east", "west"]
SCHEMA = Schema(
    numbers=[f"n{i}" for i in range(40)],
    categories={f"c{i}": WORDS for i in range(9)},
    label={"name": "c9", "kind": "multiclass", "classes": WORDS},
)


def write(path, rows):
    draw = np.random.default_rng(0)
    columns = {f"n{i}": draw.normal(50, 20, rows).round(2) for i in range(25)}
    columns |= {f"n{i}": draw.integers(0, 5000, rows) for i in range(25, 40)}
    columns |= {f"c{i}": pl.Series(WORDS).gather(draw.integers(0, 4, rows)) for i in range(10)}
    pl.DataFrame(columns).write_csv(path)


def load(path):
    return encode(read_table(Path(path)), SCHEMA)


def seconds(read, path):
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


def main():
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in 100_000, 1_000_000:
            write(path := f"{folder}/rows.csv", rows)
            pairs = [(seconds(load, path), seconds(pl.read_csv, path)) for _ in range(9)]
            ours, theirs = map(median, zip(*pairs, strict=True))
            memory = int(subprocess.check_output([sys.executable, __file__, path]))
            table.append([rows, ours, theirs, ours / theirs, memory])
    print_table(["rows", "seconds", "read_csv", "ratio", "MB"], table)


if __name__ == "__main__":
    if sys.argv[1:]:  # a fresh process, for its peak memory
        before = peak_megabytes()
        load(sys.argv[1])
        print(peak_megabytes() - before)
    else:
        main()
