"""MQTT at QoS 0 between the drones and the station's broker, with the bytes, delays and losses of TLS over TCP.

TCP is cut down to one segment in flight each way, which is how it behaves with messages this small and rare.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from onboard.host import STATION
from onboard.reconnect import BRIEF_OUTAGE_S, LONG_OUTAGE_S, SETTLED_S, STALE_S, Backoff
from sitl.sim.clock import Clock
from sitl.sim.network import Network, Packet

TCP_HEADERS = 66  # bytes of Ethernet, IPv4 and TCP with timestamps
SEGMENT_BYTES = 1448
MESSAGE_OVERHEAD = 27  # a TLS 1.3 record (22 bytes) and MQTT's fixed header and topic length (5)
HANDSHAKE_BYTES = (0, 0, 300, 1200, 800, 600, 120, 60)  # up and down in turn: TCP, TLS twice, CONNECT and SUBSCRIBE
LEAST_MARGIN_S = 0.2  # by which Linux's retransmission timeout exceeds the round trip; it doubles with each try
SYN_RETRY_S = 1.0  # the timeout until a round trip has been measured
QUEUE_MESSAGES = 64

Receiver = Callable[[str, bytes], None]


def _matches(topic_filter: str, topic: str) -> bool:
    """Exact filters, and those that end in `#`."""
    return topic.startswith(topic_filter[:-1]) if topic_filter.endswith("#") else topic == topic_filter


class Client:
    """A client on the broker's own machine."""

    def __init__(self, broker: "Broker", subscriptions: Iterable[str], receiver: Receiver) -> None:
        self._broker, self._subscriptions, self._receiver = broker, list(subscriptions), receiver
        self._closed = False

    def open(self) -> None:
        self._broker.join(self)

    def close(self) -> None:
        self._closed = True
        self._broker.leave(self)

    def publish(self, topic: str, payload: bytes, retain: bool) -> None:
        self._broker.clock.after(0, self._broker.publish, topic, payload, retain)

    def offer(self, topic: str, payload: bytes) -> None:
        for topic_filter in self._subscriptions:
            if _matches(topic_filter, topic):
                self._carry_down(topic, payload)
                return

    def _carry_down(self, topic: str, payload: bytes) -> None:
        self._broker.clock.after(0, self._receive, topic, payload)

    def _receive(self, topic: str, payload: bytes) -> None:
        if not self._closed:
            self._receiver(topic, payload)


class Broker:
    def __init__(self, clock: Clock, network: Network) -> None:
        self.clock, self.network = clock, network
        self.retained: dict[str, bytes] = {}
        self._clients: dict[Client, None] = {}  # a set that keeps its order

    def join(self, client: Client) -> None:
        self._clients[client] = None
        for topic, payload in self.retained.items():
            client.offer(topic, payload)

    def leave(self, client: Client) -> None:
        self._clients.pop(client, None)

    def publish(self, topic: str, payload: bytes, retain: bool) -> None:
        if retain and payload:
            self.retained[topic] = payload
        elif retain:
            self.retained.pop(topic, None)
        for client in self._clients:
            client.offer(topic, payload)


class _Pipe:
    """One direction of a TCP connection."""

    def __init__(self, broker: Broker, source: int, sink: int, backoff: Backoff, on_stall: Callable[[], None]) -> None:
        self.closed = False
        self._clock, self._network, self._on_stall = broker.clock, broker.network, on_stall
        self._source, self._sink, self._backoff = source, sink, backoff
        self._trip_s: float | None = None  # the smoothed round trip, as in RFC 6298
        self._variation_s = 0.0
        self._messages: deque[tuple[int, Callable[[], None]]] = deque()  # bytes left, and what their arrival does
        self._acknowledged = self._received = 0  # segments

    def write(self, size: int, on_arrival: Callable[[], None]) -> None:
        if len(self._messages) < QUEUE_MESSAGES:
            self._messages.append((size, on_arrival))
            if len(self._messages) == 1:
                self._clock.after(0, self._try, self._acknowledged, 0)

    def _try(self, segment: int, tries: int) -> None:
        if self.closed or segment != self._acknowledged:
            return
        wait_s = SYN_RETRY_S if self._trip_s is None else self._trip_s + max(4 * self._variation_s, LEAST_MARGIN_S)
        wait_s *= 2**tries
        if tries and wait_s > self._backoff.max_stall_s():
            self._on_stall()
            return
        self._clock.after(wait_s, self._try, segment, tries + 1)
        size = min(self._messages[0][0], SEGMENT_BYTES)
        self._send(self._source, self._sink, size, self._on_segment, segment, self._clock.now)

    def _on_segment(self, segment: int, sent_at: float) -> None:
        if self.closed:
            return
        self._send(self._sink, self._source, 0, self._on_ack, segment, sent_at)
        if segment == self._received:
            self._received += 1
            left, on_arrival = self._messages[0]
            if left <= SEGMENT_BYTES:
                on_arrival()

    def _on_ack(self, segment: int, sent_at: float) -> None:
        if segment != self._acknowledged:
            return
        trip_s = self._clock.now - sent_at
        if self._trip_s is None:
            self._trip_s, self._variation_s = trip_s, trip_s / 2
        self._variation_s += (abs(trip_s - self._trip_s) - self._variation_s) / 4
        self._trip_s += (trip_s - self._trip_s) / 8
        self._acknowledged += 1
        left, on_arrival = self._messages.popleft()
        if left > SEGMENT_BYTES:
            self._messages.appendleft((left - SEGMENT_BYTES, on_arrival))
        if self._messages:
            self._try(self._acknowledged, 0)

    def _send(self, source: int, sink: int, size: int, on_arrival: Callable[..., None], *arguments: float) -> None:
        packet = Packet((source, sink, 0), TCP_HEADERS + size, on_arrival, arguments, overhead=True)
        self._network.forward(self._network.radio_of[source], packet)


class MeshClient(Client):
    """A client on a drone. What a broken connection held is lost; what is published meanwhile waits for the next."""

    def __init__(
        self, broker: Broker, subscriptions: Iterable[str], receiver: Receiver, node: int, backoff: Backoff
    ) -> None:
        super().__init__(broker, subscriptions, receiver)
        self.connected = False
        self._node, self._clock, self._backoff = node, broker.clock, backoff
        self._outbox: deque[tuple[float, str, bytes, bool]] = deque(maxlen=QUEUE_MESSAGES)
        self._pipes: tuple[_Pipe, ...] = ()  # up and down
        self._lost_at: float | None = None  # when the route to the broker went
        self._began = 0.0
        self._due: float | None = None  # of the next attempt; None before the first is planned

    def open(self) -> None:
        self.set_reachable(STATION in self._broker.network.tables[self._node])

    def close(self) -> None:
        super().close()
        self._hang_up()

    def set_reachable(self, reachable: bool) -> None:
        """While there is no route nothing new is sent, and no connection is tried."""
        now = self._clock.now
        if not reachable:
            self._lost_at = now if self._lost_at is None else self._lost_at
            return
        outage_s, self._lost_at = 0.0 if self._lost_at is None else now - self._lost_at, None
        if self._due is None:
            self._plan(0.0)
        elif outage_s > BRIEF_OUTAGE_S and (not self._pipes or outage_s > LONG_OUTAGE_S):
            self._hang_up()
            self._backoff.reset()
            self._plan(0.0)
        elif self._pipes:
            self._flush()
        elif outage_s:
            self._plan(max(self._due - now, 0.0))

    def publish(self, topic: str, payload: bytes, retain: bool) -> None:
        self._outbox.append((self._clock.now, topic, payload, retain))
        self._flush()

    def _flush(self) -> None:
        while self.connected and self._lost_at is None and self._outbox:
            at, topic, payload, retain = self._outbox.popleft()
            if retain or self._clock.now - at < STALE_S:
                self._pipes[0].write(_wire_size(topic, payload), partial(self._broker.publish, topic, payload, retain))

    def _carry_down(self, topic: str, payload: bytes) -> None:
        self._pipes[1].write(_wire_size(topic, payload), partial(self._receive, topic, payload))

    def _plan(self, pause_s: float) -> None:
        self._due = self._clock.now + pause_s
        self._clock.at(self._due, self._connect, self._due)

    def _connect(self, planned_for: float) -> None:
        if planned_for != self._due or self._lost_at is not None or self._pipes or self._closed:
            return
        if (turn := planned_for + self._backoff.turn_s()) > self._clock.now:
            self._clock.at(turn, self._connect, planned_for)
        else:
            self._began = self._clock.now
            ways = (self._node, STATION), (STATION, self._node)
            self._pipes = tuple(_Pipe(self._broker, *way, self._backoff, self._on_stall) for way in ways)
            self._shake_hands(0)

    def _shake_hands(self, step: int) -> None:
        if step < len(HANDSHAKE_BYTES):
            self._pipes[step % 2].write(HANDSHAKE_BYTES[step], partial(self._shake_hands, step + 1))
            return
        self.connected = True
        self._broker.join(self)
        self._flush()

    def _hang_up(self) -> None:
        for pipe in self._pipes:
            pipe.closed = True
        self.connected, self._pipes = False, ()
        self._broker.leave(self)

    def _on_stall(self) -> None:
        if settled := self.connected and self._clock.now - self._began > SETTLED_S:
            self._backoff.reset()
        self._hang_up()
        self._plan(0.0 if settled else self._backoff.after_failure())


def _wire_size(topic: str, payload: bytes) -> int:
    return MESSAGE_OVERHEAD + len(topic) + len(payload)
