"""Finds a peer's loosest accurate tolerance among powers of ten, in few runs."""

import math
from dataclasses import dataclass, replace
from typing import Self

PEER_ACCURACY = 1e-5
_LOOSEST = 0.1
_LONGEST_JUMP = 5  # rungs


@dataclass(frozen=True)
class Ladder:
    """Tolerances `start / 10**rung`, for a solver whose error goes roughly as `tol**order`."""

    start: float
    tightest: float
    order: float = 1.0

    def for_ridge_term(self) -> Self:
        """A ridge term makes the gap quadratic in the violation, so looser settings suffice."""
        return replace(self, start=100 * self.start, order=2 * self.order)

    def tol(self, rung: int) -> float:
        return float(f"{self.start / 10.0**rung:.0e}")

    def next_rung(self, errors: dict[int, float]) -> int | None:
        """The rung to try after those in `errors` (in the order tried), or None when done."""
        rung, error = list(errors.items())[-1]
        is_accurate = error <= PEER_ACCURACY
        decades = math.log10(max(error, 1e-300) / PEER_ACCURACY) / self.order
        jump = min(_LONGEST_JUMP, max(-_LONGEST_JUMP, decades)) if math.isfinite(error) else 1
        # Rounding errs on the loose side: a rung too tight would overstate the peer's time.
        guess = rung + (round(jump) if is_accurate else max(1, round(jump)))

        failed = [r for r, e in errors.items() if not e <= PEER_ACCURACY]
        passed = [r for r in errors if r not in failed]
        loosest = max(failed) + 1 if failed else self._rung_of(_LOOSEST)
        tightest = min(passed) - 1 if passed else self._rung_of(self.tightest)
        if loosest > tightest or guess == rung:
            return None
        return min(max(guess, loosest), tightest)

    def _rung_of(self, tol: float) -> int:
        return round(math.log10(self.start / tol))
