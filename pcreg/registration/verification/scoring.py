"""Scoring and clustering of hypotheses."""

import math
from dataclasses import dataclass

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.geometry.transforms import compute_pose_rmse
from pcreg.options import Method
from pcreg.registration.hypotheses.types import (
    CLUSTER_RADIUS,
    HypothesisInputs,
    HypothesisSet,
    suppress_duplicate_poses,
)
from pcreg.registration.verification.classification import MIN_ALIGNED_CONFIDENCE
from pcreg.registration.verification.features import VerificationFeatures, compute_verification_features
from pcreg.registration.verification.orientation import find_opposed_normals
from pcreg.registration.verification.refutation import DetailedFits
from pcreg.registration.verification.verifier import VerifierWeights, build_verifier_inputs, compute_verifier_logits

MIN_ALIGNED_LOGIT = math.log(MIN_ALIGNED_CONFIDENCE / (1 - MIN_ALIGNED_CONFIDENCE))  # without any alternative
REJECTED_LOGIT = -100.0  # below any logit of a hypothesis with overlap
COMPARABLE_ERROR_RATIO = 1.25  # the factor by which the residuals and violations of comparable fits may differ
MIN_REPLACEMENT_OVERLAP = 0.8  # of an opposed hypothesis's inlier count, for an unopposed one to replace it
RETAINED_CLUSTER_COUNT = 3  # passed on to the next search level


@dataclass(frozen=True, eq=False)
class ScoredHypotheses:
    """Every array has one entry per hypothesis. The hypotheses of a cluster are one pose."""

    inputs: HypothesisInputs
    hypotheses: HypothesisSet
    features: VerificationFeatures
    logits: Floats
    probabilities: Floats  # a softmax over the cluster representatives and "no hypothesis is correct"
    order: Indices  # by descending logit
    representatives: Indices  # the best hypothesis of each cluster, by descending logit
    is_same_cluster: Mask  # (k, k)
    is_opposed: Mask  # the stored normals face each other
    is_rejected: Mask  # opposed, while an unopposed hypothesis fits as well
    detailed_fits: DetailedFits | None = None  # only for a scene with repeats

    @property
    def transforms(self) -> Floats:
        return self.hypotheses.reference_from_source

    @property
    def is_eligible(self) -> Mask:
        """Which hypotheses the `method` option allows to be returned. All count as alternatives."""
        method = self.inputs.problem.config.method
        return np.array([method in (Method.AUTO, origin.method) for origin in self.hypotheses.origins])

    def compute_distances(self, reference_from_source: Floats) -> Floats:
        """The RMS point distance of each hypothesis from a transform, in voxels."""
        source = self.inputs.source
        return compute_pose_rmse(self.transforms, reference_from_source, source.points) / source.voxel_size

    def find_best(self, mask: Mask) -> int:
        return int(self.order[mask[self.order]][0])

    def find_alternatives(self, index: int, mask: Mask) -> Indices:
        """The representatives in `mask` of the other clusters."""
        return self.representatives[(mask & ~self.is_same_cluster[index])[self.representatives]]

    def select_retained_hypotheses(self) -> HypothesisSet:
        """The best clusters, and all hypotheses of RPM-Net, which runs only once."""
        is_retained = np.array([origin.method is Method.RPMNET for origin in self.hypotheses.origins])
        is_retained[self.representatives[:RETAINED_CLUSTER_COUNT]] = True
        return self.hypotheses.select(self.order[is_retained[self.order]])


def score_hypotheses(
    hypotheses: HypothesisSet,
    inputs: HypothesisInputs,
    verifier: VerifierWeights,
    cluster_radius: float = CLUSTER_RADIUS,
) -> ScoredHypotheses:
    transforms, points = hypotheses.reference_from_source, inputs.source.points
    features = compute_verification_features(transforms, inputs)
    logits = compute_verifier_logits(build_verifier_inputs(features), verifier)
    is_opposed = find_opposed_normals(transforms, inputs)
    is_rejected = is_opposed & has_unopposed_replacement(features, logits, is_opposed)
    logits = np.where(is_rejected, REJECTED_LOGIT, logits)

    order, radius = np.argsort(-logits, kind="stable"), cluster_radius * inputs.source.voxel_size
    representatives = order[suppress_duplicate_poses(transforms[order], points, radius, len(order))]
    return ScoredHypotheses(
        inputs=inputs,
        hypotheses=hypotheses,
        features=features,
        logits=logits,
        probabilities=np.exp(logits - np.logaddexp.reduce(np.r_[0, logits[representatives]])),
        order=order,
        representatives=representatives,
        is_same_cluster=compute_pose_rmse(transforms[:, None], transforms[None], points) <= radius,
        is_opposed=is_opposed,
        is_rejected=is_rejected,
    )


def has_unopposed_replacement(features: VerificationFeatures, logits: Floats, is_opposed: Mask) -> bool:
    """Whether a hypothesis with agreeing normals fits as well as the best one with opposed normals."""
    best_index = int(np.where(is_opposed, logits, -np.inf).argmax())
    inlier_counts = features.source.inlier_count
    has_overlap = inlier_counts > MIN_REPLACEMENT_OVERLAP * inlier_counts[best_index]
    return bool(
        (~is_opposed & has_overlap & has_comparable_fit(features, best_index) & (logits > MIN_ALIGNED_LOGIT)).any()
    )


def has_comparable_fit(features: VerificationFeatures, index: int) -> Mask:
    """Which hypotheses have residuals and violations about as low as hypothesis `index`, whatever their overlap."""
    violation_ratio = features.violation_ratio
    has_few_violations = violation_ratio < COMPARABLE_ERROR_RATIO * violation_ratio[index] + 0.01
    return has_comparable_residual(features, index) & has_few_violations


def has_comparable_residual(features: VerificationFeatures, index: int) -> Mask:
    residuals = features.source.mean_residual + features.reference.mean_residual
    return residuals < COMPARABLE_ERROR_RATIO * residuals[index] + 0.01
