"""The selector: a small graph network that predicts whether another scan has a keypoint near each point."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pcreg.arrays import Floats
from pcreg.keypoint_detection.point_features import PointFeatures
from pcreg.networks.bundled import get_bundled_weights_path

if TYPE_CHECKING:
    from torch import Tensor


def compute_selector_logits[Array: (Floats, Tensor)](
    inputs: Array, smooth: Callable[[Array], Array], weights: dict[str, Array]
) -> Array:
    """Run the residual message-passing layers, in NumPy or in torch. `smooth` averages over each point's neighbors."""
    standardized = ((inputs - weights["mean"]) / weights["spread"]).clip(-6, 6)
    state = (standardized @ weights["input"] + weights["input_bias"]).clip(min=0)
    for self_weight, neighbor_weight, bias in zip(weights["own"], weights["around"], weights["bias"], strict=True):
        state = state + (state @ self_weight + smooth(state) @ neighbor_weight + bias).clip(min=0)
    logits: Array = state @ weights["output"] + weights["output_bias"]
    return logits


@cache
def load_bundled_weights() -> dict[str, Floats]:
    with np.load(get_bundled_weights_path("selector.npz")) as arrays:
        return dict(arrays)


def score_points(features: PointFeatures) -> Floats:
    """Return each point's keypoint logit."""
    return compute_selector_logits(features.inputs, features.graph.smooth, load_bundled_weights())
