"""Warm, interleaved, best-of-several timing of one contest."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

# Enough calls in one run that the clock and the loop do not show.
SHORTEST_RUN = 0.01
# A quick job is run again and again for this long, since the pause before it leaves the caches cold.
WARMING = 0.08
# Idle BLAS and OpenMP threads spin for a while, and would slow whoever is timed next.
SETTLE = 0.15
# A peer this much slower than the best one cannot win, so it is not timed again.
HOPELESS = 1.4
# A first call also pays for page faults and for starting its library: at most this factor, and these seconds.
COLD_FACTOR, COLD_SECONDS = 1.5, 0.3
# A contestant is not timed again once it has run for this many seconds. Noise is a small part of so long a time.
BUDGET = 5


@dataclass
class Contestant:
    name: str
    job: Callable[[], object]
    counts: bool = True
    best: float = math.inf
    calls: int = 0
    spent: float = 0

    def sample(self):
        """Time the job once more, and return its answer."""
        time.sleep(SETTLE)
        warm_at = time.perf_counter() + WARMING
        while time.perf_counter() < warm_at:
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < SHORTEST_RUN:
                answer = self.job()
                calls += 1
            self.best = min(self.best, elapsed / calls)
            self.calls += calls
            self.spent += elapsed
        return answer

    def could_beat(self, seconds):
        warm = self.best if self.calls > 1 else (self.best - COLD_SECONDS) / COLD_FACTOR
        return warm < HOPELESS * seconds


def race(contest, rounds):
    """Return our best time, that of each peer whose answer counts, and that of each peer whose answer does not."""
    contest.check(contest.ours())
    ours, peers = Contestant("ours", contest.ours), []

    def fastest():
        return min((peer.best for peer in peers if peer.counts), default=math.inf)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, entry in contest.peers.items():
            for setting, job in (entry if isinstance(entry, dict) else {"": entry}).items():
                peers.append(peer := Contestant(f"{name}, {setting}" if setting else name, job))
                peer.counts = contest.accepts(peer.sample())
                if peer.counts or not peer.could_beat(fastest()):
                    break
        for _ in range(rounds):
            for contestant in (ours, *peers):
                if contestant.spent < BUDGET and (contestant is ours or contestant.could_beat(fastest())):
                    contestant.sample()
    return ours.best, *({peer.name: peer.best for peer in peers if peer.counts == counts} for counts in (True, False))
