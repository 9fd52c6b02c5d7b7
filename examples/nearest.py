"""Finds each point's nearest centre, the way that it is usually first written."""

import numpy as np


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    offsets = points[:, None] - centres
    distances = np.sqrt((offsets**2).sum(-1))
    return distances.argmin(1)


def tally(labels: np.ndarray) -> dict[int, int]:
    counts: dict[int, int] = {}
    for label in labels.tolist():
        counts[label] = counts.get(label, 0) + 1
    return counts


random = np.random.default_rng(0)
points = random.random((100_000, 8))
print(len(tally(nearest(points, points[:50]))), "clusters")
