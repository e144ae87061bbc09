"""When a drone gives up on its MQTT connection, and when it tries again. The simulator follows the same rules."""

from collections.abc import Callable
from random import Random

RETRY_S = 1.0
MAX_RETRY_S = 30.0
SETTLED_S = 10.0  # a connection that lasted this long did not fail
# A fleet's handshakes at once would jam the station's air, so each waits a random time. A larger fleet has more
# of them, over more hops: they are spread over 0.7 s among 12 machines, and 50 s among 100.
SPREAD_S = 0.005  # times the square of the number of machines
MAX_SPREAD_S = 120.0
RECONNECT_S = 2.0  # what a new connection takes over a poor path
BRIEF_OUTAGE_S = 1.0  # a flapping route: too short for the broker to have restarted, or the path to be a new one
LONG_OUTAGE_S = 15.0  # after this the broker's own retransmissions may be as far apart
STALE_S = 15.0  # an unsent message is dropped at this age, unless it is retained


class Backoff:
    """Pauses between attempts. `machines` tells how many others the mesh has."""

    def __init__(self, rng: Random, machines: Callable[[], int] = lambda: 0) -> None:
        self._rng, self._machines = rng, machines
        self._turn = rng.random()
        self.reset()

    def reset(self) -> None:
        self._pause_s = RETRY_S

    def turn_s(self) -> float:
        """How long to wait before any attempt. Ask again when it has passed: a new node is still counting the fleet."""
        return self._turn * self._spread_s()

    def max_stall_s(self) -> float:
        """When TCP's next retransmission is further off than this, a new connection is quicker."""
        return RECONNECT_S + self._spread_s() / 2

    def _spread_s(self) -> float:
        return min(SPREAD_S * self._machines() ** 2, MAX_SPREAD_S)

    def after_failure(self) -> float:
        pause_s, self._pause_s = self._pause_s, min(2 * self._pause_s, MAX_RETRY_S)
        return pause_s * self._rng.uniform(1, 1.5)
