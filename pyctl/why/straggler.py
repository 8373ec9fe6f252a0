"""Point out the rank that holds the others up."""

import statistics
from collections.abc import Callable

from pyctl.why.report import RankReport, Straggler

_MARGIN = 0.1
_LEAST_STEPS = 20  # with fewer, a step more or less is a tenth of the rate


def find_straggler(ranks: list[RankReport]) -> Straggler | None:
    """Ranks in lockstep all step at the straggler's rate, so the rate alone seldom tells."""
    if len(ranks) < 2:
        return None
    if all(rank.steps for rank in ranks):
        rank, own, usual = _stands_out(ranks, lambda r: -r.steps.count if r.steps else 0)
        if -usual >= _LEAST_STEPS and own / usual < 1 - _MARGIN:
            reason = f"it made {-own:.0f} steps while the others made {-usual:.0f}"
            return Straggler(rank.pid, rank.rank, reason)
    for measure, margin, words in (
        (_lost, _MARGIN, "it lost {:.0%} of its time on the host, and the others {:.0%}"),
        (_awake, 2 * _MARGIN, "it was busy {:.0%} of the time, and the others {:.0%}"),
    ):
        rank, own, usual = _stands_out(ranks, measure)
        if own - usual >= margin:
            return Straggler(rank.pid, rank.rank, words.format(own, usual))
    return None


def _stands_out(
    ranks: list[RankReport], measure: Callable[[RankReport], float]
) -> tuple[RankReport, float, float]:
    """The highest rank by `measure`, its value, and the median of the others."""
    *others, highest = sorted(ranks, key=measure)
    return highest, measure(highest), statistics.median(map(measure, others))


def _lost(rank: RankReport) -> float:
    return rank.lost


def _awake(rank: RankReport) -> float:
    trainer = rank.threads[0]
    return 1 - trainer.split.other_sleep / trainer.seconds
