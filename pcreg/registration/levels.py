"""The levels of the coarse-to-fine hypothesis search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchLevel:
    point_count_factor: float  # multiplies the `points` option
    correspondence_count: int
    consensus_seed_count: int
    hypothesis_count: int
    early_exit_confidence: float  # an `aligned` result with this confidence ends the search


COARSE_LEVEL = SearchLevel(0.5, 400, 40, 4, 0.97)
BASE_LEVEL = SearchLevel(1, 800, 80, 6, 0.99)
MEDIUM_LEVEL = SearchLevel(1.5, 1000, 120, 8, 0.9)
FINE_LEVEL = SearchLevel(3, 2000, 400, 28, 0)
# For matching repeats, at the resolution of the level that the search has reached.
REPEAT_PROBE_LEVEL = SearchLevel(0, 300, 24, 3, 0)
REPEAT_LEVEL = SearchLevel(0, 1800, 300, 24, 0)
