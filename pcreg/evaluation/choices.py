"""The enums and defaults of the benchmark options. This imports no numeric library, so that `--help` is fast."""

from enum import StrEnum

DEFAULT_KEEP_RATIO = 0.7  # of each cloud, in RPM-Net's crop protocol
SYNTHETIC_DATA = "synthetic"  # the value of --data that selects generated shapes
THREEDMATCH_VOXEL_SIZE = 0.05  # meters: the customary voxel size for 3DMatch's fragments


class Protocol(StrEnum):
    CLEAN = "clean"
    JITTER = "jitter"
    CROP = "crop"
    DCP_UNSEEN = "dcp-unseen"
    DCP_NOISE = "dcp-noise"

    @property
    def is_dcp(self) -> bool:
        return self in (Protocol.DCP_UNSEEN, Protocol.DCP_NOISE)


class BenchmarkMethod(StrEnum):
    """The methods of `align`, then the baselines."""

    RPMNET = "rpmnet"
    GRAPHITE = "graphite"
    AUTO = "auto"
    ICP = "icp"
    PLAIN_ICP = "plain-icp"
    FPFH_RANSAC = "fpfh-ransac"
    FGR = "fgr"


OPEN3D_BASELINES = (BenchmarkMethod.FPFH_RANSAC, BenchmarkMethod.FGR)
BASELINES = (BenchmarkMethod.PLAIN_ICP, *OPEN3D_BASELINES)
