"""What the checks share."""

from typing import Any

import numpy as np

from memtui.core.rows import Array

_TOLERANCE = 1e-4

Verdict = tuple[bool, str]


def unit_rows(seed: int, count: int, width: int) -> Array:
    rows = np.random.default_rng(seed).standard_normal((count, width))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def close(*pairs: tuple[Any, Any]) -> Verdict:
    error = np.max([np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs])
    return bool(error < _TOLERANCE), f"relative error {error:.1e}, limit {_TOLERANCE:.0e}"
