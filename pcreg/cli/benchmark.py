"""`pcreg benchmark`."""

from pathlib import Path
from typing import Annotated

import typer

from pcreg.cli.benchmark_display import MODELNET_LAYOUT, PAIRS_LAYOUT, THREEDMATCH_LAYOUT, output_results
from pcreg.cli.progress import show_progress_bar
from pcreg.cli.shared_options import ADVANCED_PANEL, AsJson, Force, Seed, Weights
from pcreg.errors import OptionError
from pcreg.evaluation.choices import (
    DEFAULT_KEEP_RATIO,
    SYNTHETIC_DATA,
    THREEDMATCH_VOXEL_SIZE,
    BenchmarkMethod,
    Protocol,
)
from pcreg.options import Device

benchmark = typer.Typer(no_args_is_help=True, help="Evaluate methods on pairs with ground-truth poses.")

Methods = Annotated[
    list[BenchmarkMethod] | None, typer.Option("--method", help="A method to run; repeat the option for several.")
]
Baselines = Annotated[bool, typer.Option("--baselines", help="Also run plain ICP, and Open3D's RANSAC and FGR.")]
Icp = Annotated[bool, typer.Option(help="Refine each method's result with ICP.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Run only this many pairs, evenly spaced.")]
CsvPath = Annotated[Path | None, typer.Option("--csv", help="Write each pair's result to this .csv file.")]
PlotPath = Annotated[Path | None, typer.Option("--plot", help="Plot recall curves to this .png, .svg or .pdf file.")]
BenchmarkDevice = Annotated[Device, typer.Option(help="auto uses a GPU if there is one, and otherwise every core.")]
VoxelSize = Annotated[
    float | None,
    typer.Option(help="Open3D's voxel size.", show_default="from each pair", rich_help_panel=ADVANCED_PANEL),
]


@benchmark.command("modelnet40")
def benchmark_modelnet(
    data: Annotated[
        str | None,
        typer.Option(
            envvar="PCREG_DATA",
            metavar="DIR",
            help=f"The HDF5 directory or zip, a directory of OFF meshes, or `{SYNTHETIC_DATA}`.",
            show_default="download the archive",
        ),
    ] = None,
    protocols: Annotated[
        list[Protocol] | None, typer.Option("--protocol", help="Repeat the option for several.", show_default="crop")
    ] = None,
    keep: Annotated[
        float | None,
        typer.Option(min=0.1, max=1, help="The fraction that a crop keeps; 0.5 is ModelLoNet.", show_default="0.7"),
    ] = None,
    separate_noise: Annotated[
        bool, typer.Option("--separate-noise", help="For dcp-noise: sample each cloud's noise independently.")
    ] = False,
    methods: Methods = None,
    baselines: Baselines = False,
    icp: Icp = True,
    limit: Limit = None,
    device: BenchmarkDevice = Device.AUTO,
    as_json: AsJson = False,
    csv_path: CsvPath = None,
    plot_path: PlotPath = None,
    force: Force = False,
    weights: Weights = None,
    voxel: VoxelSize = None,
    seed: Seed = 0,
) -> None:
    """RPM-Net's and DCP's protocols on ModelNet40. The default methods are rpmnet, graphite and auto.

    Example: pcreg benchmark modelnet40 --data synthetic --limit 20
    """
    protocols = protocols or [Protocol.CROP]
    if keep is not None and not (Protocol.CROP in protocols and keep > 0):
        raise OptionError("--keep takes a fraction from 0.1 to 1, and only with --protocol crop")
    if separate_noise and Protocol.DCP_NOISE not in protocols:
        raise OptionError("--separate-noise applies only to --protocol dcp-noise")
    from pcreg.evaluation.methods import make_benchmark_config
    from pcreg.evaluation.modelnet_run import open_test_split, run_modelnet
    from pcreg.evaluation.results import check_result_paths

    check_result_paths(csv_path, plot_path, weights or [], force)
    methods = methods or [BenchmarkMethod.RPMNET, BenchmarkMethod.GRAPHITE, BenchmarkMethod.AUTO]
    config = make_benchmark_config(methods, baselines, icp, device, weights, voxel, seed)
    with show_progress_bar() as progress_callback:
        results = run_modelnet(
            open_test_split(data, progress_callback),
            protocols,
            config,
            keep_ratio=keep or DEFAULT_KEEP_RATIO,
            separate_noise=separate_noise,
            limit=limit,
            progress_callback=progress_callback,
        )
    output_results(results, MODELNET_LAYOUT, config.device, as_json, csv_path, plot_path, force)


@benchmark.command("3dmatch")
def benchmark_threedmatch(
    data: Annotated[Path, typer.Option(help="Contains SCENE/cloud_bin_N.ply and SCENE-evaluation/gt.log and gt.info.")],
    poses: Annotated[
        Path | None, typer.Option(help="A directory with other gt.log and gt.info files, such as 3DLoMatch's.")
    ] = None,
    registration: Annotated[
        bool, typer.Option(help="Measure registration recall too, not only feature-match recall.")
    ] = True,
    methods: Methods = None,
    baselines: Baselines = False,
    icp: Icp = True,
    limit: Limit = None,
    device: BenchmarkDevice = Device.AUTO,
    as_json: AsJson = False,
    csv_path: CsvPath = None,
    plot_path: PlotPath = None,
    force: Force = False,
    weights: Weights = None,
    voxel: Annotated[
        float,
        typer.Option(help="Voxel size for feature matching and for Open3D, in meters.", rich_help_panel=ADVANCED_PANEL),
    ] = THREEDMATCH_VOXEL_SIZE,
    seed: Seed = 0,
) -> None:
    """Feature-match recall and registration recall on 3DMatch, by scene. The default method is graphite.

    Example: pcreg benchmark 3dmatch --data 3dmatch --poses 3dlomatch
    """
    from pcreg.evaluation.methods import make_benchmark_config
    from pcreg.evaluation.results import check_result_paths
    from pcreg.evaluation.threedmatch_run import run_threedmatch

    check_result_paths(csv_path, plot_path, weights or [], force)
    config = make_benchmark_config(methods or [BenchmarkMethod.GRAPHITE], baselines, icp, device, weights, voxel, seed)
    with show_progress_bar() as progress_callback:
        results = run_threedmatch(
            data, poses or data, config, run_registration=registration, limit=limit, progress_callback=progress_callback
        )
    output_results(results, THREEDMATCH_LAYOUT, config.device, as_json, csv_path, plot_path, force)


@benchmark.command("pairs")
def benchmark_pairs(
    file: Annotated[Path, typer.Argument(help="A CSV of source, reference and t00 to t23.", readable=False)],
    methods: Methods = None,
    baselines: Baselines = False,
    icp: Icp = True,
    limit: Limit = None,
    device: BenchmarkDevice = Device.AUTO,
    as_json: AsJson = False,
    csv_path: CsvPath = None,
    plot_path: PlotPath = None,
    force: Force = False,
    weights: Weights = None,
    voxel: VoxelSize = None,
    seed: Seed = 0,
) -> None:
    """Recall and errors on your own pairs with ground-truth poses. The default method is auto.

    Example: pcreg benchmark pairs pairs.csv --baselines --plot recall.png
    """
    from pcreg.evaluation.methods import make_benchmark_config
    from pcreg.evaluation.pairs_run import run_pairs
    from pcreg.evaluation.results import check_result_paths
    from pcreg.evaluation.suites import list_pairs

    listed_pairs = list_pairs(file)
    scan_paths = {file.parent / name for pair in listed_pairs for name in (pair.source, pair.reference)}
    check_result_paths(csv_path, plot_path, [file, *scan_paths, *(weights or [])], force)
    config = make_benchmark_config(methods or [BenchmarkMethod.AUTO], baselines, icp, device, weights, voxel, seed)
    with show_progress_bar() as progress_callback:
        results = run_pairs(file, listed_pairs, config, limit, progress_callback)
    output_results(results, PAIRS_LAYOUT, config.device, as_json, csv_path, plot_path, force)
