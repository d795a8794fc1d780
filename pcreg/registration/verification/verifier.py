"""The verifier: a small network that maps a hypothesis's features to the logit of its being correct."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from pcreg.arrays import Floats
from pcreg.networks.bundled import get_bundled_weights_path
from pcreg.registration.verification.features import OverlapStatistics, VerificationFeatures

if TYPE_CHECKING:
    from torch import Tensor

type VerifierWeights = dict[str, Floats]

# Statistics that span orders of magnitude enter as log(value + floor), and those with None unchanged. Every field of
# OverlapStatistics must be listed.
LOG_FLOORS = {
    "overlap": 0.01,
    "inlier_count": 5,
    "curved_inlier_count": 2,
    "low_residual_ratio": None,
    "mean_residual": 0.01,
    "mean_plane_std": 0.01,
    "normal_error": 0.005,
    "offset_outlier_ratio": 0.01,
    "intersection_ratio": 0.01,
    "curved_inlier_ratio": None,
    "similarity": None,
    "curved_similarity": None,
    "confident_match_count": 0.2,
    "log_match_probability": None,
}
EIGENVALUE_FLOOR = 0.0005


def build_verifier_inputs(features: VerificationFeatures) -> Floats:
    """The (k, n) input matrix, which is symmetric in the source and the reference."""
    inlier_counts = features.correspondence_inlier_counts
    columns = [np.log(inlier_counts + 1), np.full(len(inlier_counts), np.log(features.correspondence_count))]
    columns += list(np.log([matrix.eigenvalues[:3] + EIGENVALUE_FLOOR for matrix in features.information_matrices]).T)
    for name, *directions in zip(OverlapStatistics._fields, features.source, features.reference, strict=True):
        floor = LOG_FLOORS[name]
        values = np.array(directions) if floor is None else np.log(np.add(directions, floor))
        columns += [values.min(0), values.max(0)]
    return np.column_stack(columns)


def compute_verifier_logits[Array: (Floats, Tensor)](inputs: Array, weights: dict[str, Array]) -> Array:
    """One hidden layer and a linear skip connection. Training calls this function with torch tensors."""
    standardized = ((inputs - weights["mean"]) / weights["spread"]).clip(-4, 4)
    hidden = (standardized @ weights["hidden"] + weights["hidden_bias"]).clip(min=0)
    logits: Array = hidden @ weights["output"] + standardized @ weights["direct"] + weights["bias"]
    return logits


@cache
def load_verifier_weights(is_sparse: bool) -> VerifierWeights:
    """Along its first axis, each stored array has the weights for dense pairs and then those for sparse pairs."""
    with np.load(get_bundled_weights_path("verifier.npz")) as arrays:
        return {name: stacked[int(is_sparse)] for name, stacked in arrays.items()}
