"""nearest.py after a look at its profile: the same answer, without the array of all offsets."""

import numpy as np


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = (centres**2).sum(1) - 2 * points @ centres.T
    return distances.argmin(1)


random = np.random.default_rng(0)
points = random.random((100_000, 8))
print(len(np.unique(nearest(points, points[:50]))), "clusters")
