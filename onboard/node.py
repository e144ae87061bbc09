"""One machine's logic, whole: the router and the services beside it. The agent and the simulator both drive this."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from onboard import guard, topics
from onboard.config import DEFAULTS, Config
from onboard.domains import Domains
from onboard.host import Flow, Mesh, NodeBackend
from onboard.learner import LearnerPort
from onboard.links.experts import Experts, read_model
from onboard.links.learned import Learned
from onboard.links.link import Link
from onboard.links.own import BUSY_BYTES_PER_S
from onboard.links.policies import ROUTERS
from onboard.motion import Fix
from onboard.post import MAX_AGE_S, Kind, Post, Receiver
from onboard.rollout import LINK_SLOTS, Rollout
from onboard.routing.router import Router, quality
from onboard.routing.wire import INFINITY
from onboard.service import Service, Services
from onboard.steering.service import Steering
from onboard.uplink import Uplink


class Identity(NamedTuple):
    node: int
    mac: bytes
    fleet_key: bytes
    station_key: bytes  # public; it checks models
    node_key: bytes  # shared with the station alone
    drone_keys: Mapping[int, bytes]  # on the station, each drone's `node_key`; empty on a drone


class Node:
    def __init__(
        self,
        identity: Identity,
        mesh: Mesh,
        backend: NodeBackend,
        rng: Random,
        now: float,
        router: str = "hedgehop",
        models: Path | None = None,
        *,
        use_models: bool = True,
        config: Config = DEFAULTS,
    ) -> None:
        """`config` is here for its services' tables: `identity` says who we are."""
        self.identity, self.config, self.models = identity, config, models
        self.mesh, self.backend, self.rng = mesh, backend, rng
        self.fix: Fix | None = None
        self.battery: float | None = None
        self.relay = True
        self.traffic: dict[Flow, float] = {}  # bytes a second that this machine sends or forwards
        self.subscriptions = [f"{topics.TO_ALL}#", topics.to(identity.node, "#")]
        policy = pkgutil.resolve_name(ROUTERS[router])(rng)
        self.router = Router(identity.node, identity.mac, identity.fleet_key, policy, mesh, rng, now)
        self.rollout = Rollout(identity.station_key, backend)
        self.learner = LearnerPort()
        self.domains = Domains(identity.node, backend)
        self.receive, self.goodbye = self.router.receive, self.router.goodbye
        self.router_name = router
        self._posts: dict[bytes, Post] = {}
        self._unrouted: set[int] = set()
        self.services: Services[Service] = Services(self.router.counters)
        self._start_services(now)
        if use_models:
            self.load_models(now)

    def _start_services(self, now: float) -> None:
        add = self.services.append
        add(self.rollout)
        add(Uplink(self, now))
        add(self.domains)
        add(self.learner)
        self.steering = Steering(self, now)
        add(self.steering)

    def open_post(
        self,
        kind: Kind,
        receiver: Receiver,
        key_of: Callable[[int], bytes | None] | None = None,
        max_age_s: float = MAX_AGE_S,
    ) -> Post:
        """A service's datagrams. Unless `key_of` says otherwise, they are sealed with the fleet's key."""
        key_of = key_of or (lambda _: self.identity.fleet_key)
        post = Post(kind, self.identity.node, key_of, receiver, self.backend, self.rng, max_age_s)
        self._posts[bytes([kind])] = post
        return post

    def load_models(self, now: float) -> None:
        """Start using the link model. Routing runs on measurement until then."""
        self.steering.may_use_models = True
        policy = self.router.policy
        if isinstance(policy, Learned):
            policy.scorer = scorer = Experts(*read_model(self.models, policy.model, policy.columns))
            for slot in LINK_SLOTS:
                self.rollout.register(slot, scorer.manifest.contract, scorer.swap)
            if not policy.as_published:
                for service in guard.watch(self.identity.node, policy, scorer, self.learner, self.backend, now):
                    self.services.append(service)

    @property
    def deadline(self) -> float:
        return self.router.deadline

    @property
    def model_updates(self) -> int:
        return self.rollout.updates

    def poll(self, now: float) -> None:
        own, table = self.router.own, self.router.table
        own.fix, own.battery, table.relay = self.fix, self.battery, self.relay
        own.load = math.sqrt(min(1.0, sum(self.traffic.values()) / BUSY_BYTES_PER_S))
        table.carried = carried = dict.fromkeys(self._unrouted, 0.0)
        for (_, destination, _), rate in self.traffic.items():
            carried[destination] = carried.get(destination, 0.0) + rate
        if self.router.poll(now):
            self._unrouted.clear()
            self.services.each(lambda service: service.tick(now))

    def on_signal(self, mac: bytes, dbm: float, now: float) -> None:
        if (link := self.router.by_mac.get(mac)) and -128 <= dbm <= 30:
            link.level_sum += dbm
            link.level_count += 1

    def on_unicast(self, mac: bytes, sent: int, retries: int, failed: int, now: float) -> None:
        if link := self.router.by_mac.get(mac):
            link.on_unicast(sent, retries, failed, now)

    def on_no_route(self, destination: int, now: float) -> None:
        if destination in self.router.table.routes:
            self._unrouted.add(destination)

    def on_message(self, topic: str, payload: bytes, now: float) -> None:
        self.services.each(lambda service: service.on_message(topic, payload, now))

    def on_datagram(self, source: int, datagram: bytes, now: float) -> None:
        if post := self._posts.get(datagram[:1]):
            self.services.guarded(post.receive, source, datagram, now)
        else:
            self.router.counters["dropped_no_such_service"] += 1

    def status(self, now: float) -> dict[str, Any]:
        router = self.router
        return {
            "node": router.node,
            "router": self.router_name,
            "position": router.own.motion.place._asdict() if router.own.motion else None,
            "neighbours": [self._neighbour(link, now) for _, link in sorted(router.links.items())],
            "routes": [
                {
                    "destination": destination,
                    "via": route.via,
                    "cost": None if route.metric == INFINITY else route.metric,
                    "quality": round(quality(route.metric), 3),
                    "reason": route.reason,
                    "age_s": round(now - route.changed_at, 1),
                }
                for destination, route in sorted(router.table.routes.items())
            ],
            "counters": dict(sorted(router.counters.items())),
            **self.services.status(now),
        }

    def _neighbour(self, link: Link, now: float) -> dict[str, Any]:
        return {
            "node": link.node,
            "mac": link.mac.hex(":"),
            "up": link.up(now),
            "forecast": round(link.forecast, 3),
            "heard": (link.heard & 0xFF).bit_count() / 8,
            "heard_there": link.heard_there.bit_count() / 8,
            "dbm": None if link.level is None else round(link.level),
            "dbm_there": link.level_there,
            "unicast": round(link.unicast, 2),
            "silent_s": round(now - link.heard_at, 2),
            "experts": {name: round(value, 3) for name, value in self.router.policy.experts(link).items()},
        }
