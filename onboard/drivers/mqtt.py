"""An MQTT client in its own thread, sparing of the air: QoS 0, and as few TLS handshakes as it can manage."""

import contextlib
import logging
import random
import select
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from onboard.errors import UserError
from onboard.files import read_text
from onboard.reconnect import BRIEF_OUTAGE_S, LONG_OUTAGE_S, SETTLED_S, STALE_S, Backoff

KEEPALIVE_S = 120  # long, since a dead path shows sooner in TCP's own state
CONNECT_S = 2.5  # time for one lost SYN
HANDSHAKE_S = 4.0
MAX_MESSAGES = 1024  # in each direction
MEAN_BYTES = 4096  # a queue is also full when it holds this much for each message that it has room for
UNSENT_BYTES = 4096  # kept in the kernel, where we can no longer drop them

_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME: a drone may boot in 1970
_TCP_INFO = struct.Struct("=2xB5xI32xI")  # retransmissions, their timeout in us, ms since data was last sent

log = logging.getLogger(__name__)


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    at: float


class Mailbox:
    """A queue between threads that drops its oldest messages when full."""

    def __init__(self, capacity: int) -> None:
        self.dropped = 0
        self._capacity = capacity
        self._messages: deque[Message] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def put(self, topic: str, payload: bytes, retain: bool = False) -> None:
        with self._lock:
            self._messages.append(Message(topic, payload, retain, time.monotonic()))
            self._bytes += len(payload)
            while len(self._messages) > self._capacity or self._bytes > self._capacity * MEAN_BYTES:
                self._bytes -= len(self._messages.popleft().payload)
                self.dropped += 1

    def take(self) -> Message | None:
        with self._lock:
            if not self._messages:
                return None
            self._bytes -= len(self._messages[0].payload)
            return self._messages.popleft()


class _PromptSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        self.settimeout(HANDSHAKE_S)  # paho would wait for a whole keepalive
        super().do_handshake(block)


def tls_context(folder: Path) -> ssl.SSLContext:
    """Checks the broker's name and its issuer, but no dates."""
    authority, certificate, key = (folder / "keys" / name for name in ("ca.crt", "tls.crt", "tls.key"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= _NO_CHECK_TIME
    context.sslsocket_class = _PromptSocket
    remedy = "again from the fleet's folder"
    try:
        context.load_verify_locations(cadata=read_text(authority))
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise UserError(f"{authority} is not a PEM certificate: copy it {remedy}") from error
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise UserError(f"{certificate} and {key} are missing, damaged or not a pair: copy them {remedy}") from error
    return context


class MqttClient:
    """No method blocks. `wake` is called from the client's thread when there is something to `drain`."""

    def __init__(
        self,
        folder: Path,
        host: str,
        port: int,
        client_id: str,
        subscriptions: Sequence[str],
        wake: Callable[[], None] = lambda: None,
        *,
        capacity: int = MAX_MESSAGES,
        machines: Callable[[], int] = lambda: 0,
    ) -> None:
        self.subscriptions = subscriptions
        self.connected = False
        self.connects = 0
        self.error: str | None = None
        self._tls = tls_context(folder)
        self._host, self._port, self._client_id, self._wake = host, port, client_id, wake
        self._inbox, self._outbox = Mailbox(capacity), Mailbox(capacity)
        self._lost_at: float | None = None  # when the route to the broker went
        self._outages: deque[float] = deque(maxlen=16)  # the lengths of those that the thread has not yet seen
        self._stopping = False
        self._backoff = Backoff(random.Random(), machines)
        self._bell, self._ear = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._thread = threading.Thread(target=self._supervise, name="mqtt", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._ring()
        if self._thread.is_alive():
            self._thread.join(0.5)  # no longer: it may be waiting on a dead path
        self._bell.close()
        if not self._thread.is_alive():
            self._ear.close()

    def set_reachable(self, reachable: bool) -> None:
        """While there is no route nothing is sent, so TCP has nothing to back off from."""
        if not reachable and self._lost_at is None:
            self._lost_at = time.monotonic()
        elif reachable and self._lost_at is not None:
            self._outages.append(time.monotonic() - self._lost_at)
            self._lost_at = None
            self._ring()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        self._outbox.put(topic, payload, retain)
        if self.connected:
            self._ring()

    def drain(self) -> list[tuple[str, bytes]]:
        return [(message.topic, message.payload) for message in iter(self._inbox.take, None)]

    def status(self) -> dict[str, object]:
        return {
            "broker": f"{self._host}:{self._port}",
            "connected": self.connected and self._lost_at is None,
            "connects": self.connects,
            "dropped": self._inbox.dropped + self._outbox.dropped,
            "error": self.error,
        }

    def _supervise(self) -> None:
        """Each connection gets a new paho client, so no error can leave one in a bad state."""
        while not self._stopping:
            if self._lost_at is not None:
                self._wait(KEEPALIVE_S)
                continue
            if self._path_is_new():
                self._backoff.reset()
            self._outages.clear()
            since = time.monotonic()
            while not self._stopping and (left := since + self._backoff.turn_s() - time.monotonic()) > 0:
                self._wait(left)
            pause_s = 0.0 if self._stopping or self._lost_at is not None else self._attempt()
            until = time.monotonic() + pause_s
            while not self._stopping and not self._path_is_new() and (left := until - time.monotonic()) > 0:
                self._wait(left)

    def _attempt(self) -> float:
        """Connect and converse. Returns how long to pause."""
        client, began, connects = self._new_client(), time.monotonic(), self.connects
        try:
            client.connect(self._host, self._port, KEEPALIVE_S)
            self._converse(client)
        except Exception as error:
            if isinstance(error, ConnectionRefusedError):  # the broker is starting, and asking costs only a SYN
                self._backoff.reset()
            self._report(str(error) or type(error).__name__)
        self.connected = False
        if link := client.socket():
            link.close()
        if self.connects > connects and time.monotonic() - began > SETTLED_S:
            self._backoff.reset()
            return 0.0
        return self._backoff.after_failure()

    def _path_is_new(self) -> bool:
        return max(self._outages.copy(), default=0.0) > BRIEF_OUTAGE_S

    def _new_client(self) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, reconnect_on_failure=False)
        client.tls_set_context(self._tls)
        client.connect_timeout = CONNECT_S
        client.on_connect, client.on_message = self._on_connect, self._on_message
        return client

    def _converse(self, client: Client) -> None:
        """Returns when told to stop, and raises when the connection is over."""
        link = client.socket()
        assert isinstance(link, ssl.SSLSocket)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
        began = time.monotonic()
        while not self._stopping:
            if self._lost_at is None:
                self._check_path(client, link)
                self._send(client)
            if client.socket() is not None and (link.pending() or self._wait(1.0, link, client.want_write())):
                client.loop_read()
            if client.want_write():
                client.loop_write()
            if client.loop_misc():
                raise ConnectionError("the connection closed" if self.connected else "the broker turned us away")
            if not self.connected and time.monotonic() - began > HANDSHAKE_S:
                raise TimeoutError("the broker did not answer")
        self._send(client)
        client.disconnect()

    def _check_path(self, client: Client, link: socket.socket) -> None:
        outage = 0.0
        while self._outages:
            outage = max(outage, self._outages.popleft())
        info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        retransmissions, timeout_us, idle_ms = _TCP_INFO.unpack(info)
        stalled = retransmissions and timeout_us / 1e6 - idle_ms / 1e3 > self._backoff.max_stall_s()
        if outage > LONG_OUTAGE_S or stalled:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # discard what is unsent
            raise TimeoutError("the path to the broker was lost")
        if outage > BRIEF_OUTAGE_S and self.connected:
            client.unsubscribe("-")  # changes nothing, but draws a reset from a broker that has restarted

    def _send(self, client: Client) -> None:
        """paho's own queue has no bound, so it gets a message only when it has written the last."""
        while self.connected and client.socket() and not client.want_write() and (message := self._outbox.take()):
            if message.retain or time.monotonic() - message.at < STALE_S:
                client.publish(message.topic, message.payload, retain=message.retain)
            else:
                self._outbox.dropped += 1

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        if reason.is_failure:
            raise ConnectionError(f"the broker turned us away: {reason}")
        if self.subscriptions:
            client.subscribe([(topic, 0) for topic in self.subscriptions])
        self.connects += 1
        self.connected, self.error = True, None
        self._wake()

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._inbox.put(message.topic, bytes(message.payload))
        self._wake()

    def _report(self, error: str) -> None:
        if error != self.error:
            log.info("no MQTT to %s:%d for now: %s", self._host, self._port, error)
        self.error = error

    def _wait(self, seconds: float, link: socket.socket | None = None, writing: bool = False) -> bool:
        """Sleep until rung, or until the link is ready. True if it is the link."""
        poller = select.poll()
        poller.register(self._ear, select.POLLIN)
        if link:
            poller.register(link, select.POLLIN | (select.POLLOUT if writing else 0))
        ready = dict(poller.poll(1000 * seconds))
        if ready.pop(self._ear.fileno(), None):
            self._ear.recv(4096)
        return bool(ready)

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            self._bell.send(b"\0")
