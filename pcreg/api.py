"""`align`: resolves paths and options into arrays and models, and calls the registration core."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import Signature, signature
from typing import Protocol

from pcreg.config import AlignOptions
from pcreg.inputs.priors import parse_initial_transform, parse_region
from pcreg.inputs.scans import ScanLike, get_unprocessed_cloud, prepare_scan
from pcreg.networks.runtime import ModelRegistry
from pcreg.options import Device
from pcreg.parallel import create_executor
from pcreg.preprocessing.normalization import NormalizedPair
from pcreg.registration.pipeline import register_pair
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.result import Alignment
from pcreg.validation import parse_paths


class PairFunction[**Options](Protocol):
    def __call__(
        self, source: ScanLike, reference: ScanLike, *args: Options.args, **kwargs: Options.kwargs
    ) -> Alignment: ...


def expand_options[**Options](
    options_type: Callable[Options, AlignOptions],
) -> Callable[[Callable[[ScanLike, ScanLike, AlignOptions], Alignment]], PairFunction[Options]]:
    """Replace a function's `options` parameter by that type's keywords, for callers, type checkers and `help`."""

    def decorate(function: Callable[[ScanLike, ScanLike, AlignOptions], Alignment]) -> PairFunction[Options]:
        @wraps(function)
        def call(source: ScanLike, reference: ScanLike, *args: Options.args, **kwargs: Options.kwargs) -> Alignment:
            return function(source, reference, options_type(*args, **kwargs))

        parameters = [*list(signature(function).parameters.values())[:2], *signature(options_type).parameters.values()]
        vars(call)["__signature__"] = Signature(parameters, return_annotation=Alignment)
        return call

    return decorate


@expand_options(AlignOptions)
def align_scans(source: ScanLike, reference: ScanLike, options: AlignOptions) -> Alignment:
    """Estimate the transform from `source` to `reference`, and classify the result.

    Args:
        source, reference: Paths, scans from `read` or `prepare_scan`, or (n, 3) or (n, 6) arrays.
        init: An initial 4x4 transform from source to reference, or the path of a matrix file. The result includes it.
        lock: "yaw" allows only rotation about the reference's z and translation, and "translation" only translation,
            both relative to `init`.
        region: xmin, ymin, zmin, xmax, ymax, zmax of the only part of the source to fit, in its own coordinates.
        source_unit, reference_unit: Both or neither, such as "mm" and "m". The result is in `reference_unit`.
        estimate_scale: Whether to estimate a uniform scale factor too.
        method: Whose hypotheses may be returned: "auto" for any, "graphite", "rpmnet", or "icp" for ICP from `init`.
        icp: Whether to refine the transform. If False, the method's unrefined transform is returned.
        iterations: Number of RPM-Net iterations, 1 to 100.
        preprocess: With "rpmnet", False passes the points and stored normals to the network unchanged.
        inliers: Whether to compute RPM-Net's inlier weights even if another method generates the transform.
        weights: A checkpoint, or one for each network, to use instead of the bundled ones.
        points: Approximate number of points per scan to match. Inconclusive pairs use up to three times as many.
        sampling: "even" for voxel downsampling, or "stride" for every k-th point.
        device: Where the networks run: "auto", "cpu", "cuda" or "mps".
        seed: Seed of all random choices. The same input and seed give the same result.

    Raises:
        InputError: A scan, matrix file or checkpoint cannot be used.
        OptionError: An option has an invalid value.
    """
    start_time = time.perf_counter()
    region = parse_region(options.region)
    factor, initial_transform = parse_initial_transform(options.init, options.unit_factor, options.estimate_scale)
    models = ModelRegistry(parse_paths(options.weights), Device(options.device), options.method)
    with create_executor() as executor:
        seeds, names = (options.seed, options.seed), ("source", "reference")
        scans = executor.map(prepare_scan, (source, reference), seeds, names, (region, None))
        unprocessed = None if options.preprocess else [get_unprocessed_cloud(prepared.scan) for prepared in scans]
        pair = NormalizedPair(
            prepared_source=scans[0].cloud.scale(factor),
            prepared_reference=scans[1].cloud,
            input_initial_transform=initial_transform,
            has_explicit_initial_transform=options.init is not None,
            has_explicit_units=options.source_unit is not None,
            get_declared_units=lambda: [prepared.scan.declared_units for prepared in scans],
            unprocessed_clouds=unprocessed,
        )
        alignment = register_pair(RegistrationProblem(pair, options, models, executor))
    return replace(alignment, seconds=time.perf_counter() - start_time)
