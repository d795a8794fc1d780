"""Order statistics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_quantile(values: NDArray[Any], quantile: float = 0.5) -> Any:
    """A quantile along axis 0, without interpolation. `np.median` is slower, and its first call takes 10 ms."""
    rank = int(quantile * (len(values) - 1))
    return np.partition(values, rank, axis=0)[rank]
