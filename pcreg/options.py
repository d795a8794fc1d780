"""Option values and limits. No numeric library is imported, so that `--help` stays fast."""

from enum import StrEnum

DEFAULT_POINT_COUNT = 1024
MIN_POINT_COUNT, MAX_POINT_COUNT = 64, 50_000  # for `points`: matching time is quadratic in it
DEFAULT_ITERATIONS, MAX_ITERATIONS = 5, 100  # of RPM-Net
MAX_RPMNET_POINT_COUNT = 8192  # without preprocessing: the match matrix is quadratic in it
DEFAULT_KEYPOINT_COUNT, MAX_KEYPOINT_COUNT = 128, 20_000


class Method(StrEnum):
    AUTO = "auto"
    GRAPHITE = "graphite"
    RPMNET = "rpmnet"
    ICP = "icp"


class Sampling(StrEnum):
    EVEN = "even"
    STRIDE = "stride"


class Preset(StrEnum):
    OURS = "ours"
    PUBLISHED = "published"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    MPS = "mps"


class Lock(StrEnum):
    YAW = "yaw"  # rotation about z, and translation
    TRANSLATION = "translation"  # translation only


class Unit(StrEnum):
    """Ordered from most to least common."""

    METER = "m"
    MILLIMETER = "mm"
    CENTIMETER = "cm"
    INCH = "in"
    FOOT = "ft"
    US_SURVEY_FOOT = "us-ft"
    YARD = "yd"
    MICROMETER = "um"
    KILOMETER = "km"

    @property
    def meters(self) -> float:
        return METERS_PER_UNIT[self]


METERS_PER_UNIT = {
    "m": 1.0,
    "mm": 0.001,
    "cm": 0.01,
    "in": 0.0254,
    "ft": 0.3048,
    "us-ft": 1200 / 3937,
    "yd": 0.9144,
    "um": 1e-6,
    "km": 1000.0,
}
