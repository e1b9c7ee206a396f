"""Groups of arrays within one mapping, such as the shared state's."""

import numpy as np

from mpcfed.protocol.state import Arrays


def part_of(arrays: Arrays, group: str) -> dict[str, np.ndarray]:
    prefix = f"{group}/"
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


def with_part(arrays: Arrays, group: str, part: Arrays) -> dict[str, np.ndarray]:
    """It takes the place of any group of that name."""
    prefix = f"{group}/"
    others = {name: array for name, array in arrays.items() if not name.startswith(prefix)}
    return others | {prefix + name: np.asarray(array) for name, array in part.items()}
