"""Finding the largest alpha that keeps enough."""

from collections.abc import Callable
from itertools import pairwise

GRID = tuple(step / 10 for step in range(11))
_CLOSE_ENOUGH, _NARROW, _NARROWEST = 0.005, 2e-3, 1e-6
# Extraction strength moves in steps, so it wobbles a little even where retention only falls.
_WOBBLE = 0.02


def largest_passing(kept: Callable[[float], float], tau: float) -> tuple[float, dict[float, float]]:
    """`kept` is the share of retention at an alpha. Also returns every value that was measured.

    Bisection alone can settle in a dip, so it starts from the last point of a grid that passes.
    """
    curve = {alpha: kept(alpha) for alpha in GRID}
    low = max(alpha for alpha in GRID if alpha == 0 or curve[alpha] >= tau)
    high = min((alpha for alpha in GRID if alpha > low), default=low)
    while high - low > (_NARROW if curve[low] - tau <= _CLOSE_ENOUGH else _NARROWEST):
        middle = (low + high) / 2
        curve[middle] = kept(middle)
        low, high = (middle, high) if curve[middle] >= tau else (low, middle)
    return low, dict(sorted(curve.items()))


def rises(curve: dict[float, float], tau: float) -> list[tuple[float, float]]:
    """The spans of alpha over which retention clearly goes up, or climbs back over `tau`."""
    spans = pairwise(curve)
    return [(low, high) for low, high in spans if curve[high] > curve[low] + _WOBBLE or curve[low] < tau <= curve[high]]
