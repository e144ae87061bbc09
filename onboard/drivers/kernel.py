"""The kernel's side of the mesh: our address, sysctls, the fence around forwarding, routes and neighbours."""

import contextlib
import logging
import socket
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

import msgspec

from onboard.config import Config
from onboard.decoding import UNDECODABLE
from onboard.drivers import rtnetlink
from onboard.drivers.fence import STEERING, Fence
from onboard.drivers.rtnetlink import Entry, Link, Rtnetlink
from onboard.drivers.store import Store
from onboard.drivers.tun import TUN_NAME
from onboard.errors import UserError
from onboard.host import Flow

SYSCTL_ROOT = Path("/proc/sys/net/ipv4/conf")
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
JOURNAL = "kernel.json"

log = logging.getLogger(__name__)


class Journal(msgspec.Struct):
    """The machine as we found it. It is stored, so that the run after a crash can still put it back."""

    boot: str
    interface: str
    sysctls: dict[str, str] = {}
    had_address: bool | None = None  # None until we have tried to add it
    version: int = 1


def find_interface(name: str | None) -> tuple[str, bytes]:
    """The name and MAC address of an interface that can carry the mesh."""
    if not name:
        raise UserError("no mesh interface is named: pass --interface, or set `interface` in config.toml")
    with contextlib.closing(Rtnetlink()) as netlink:
        link = netlink.link(name)
    if link is None:
        known = ", ".join(other for _, other in socket.if_nameindex())
        raise UserError(f"there is no interface {name!r}: name the radio's, one of {known}")
    if link.mac is None:
        raise UserError(f"{name} has no Ethernet address: name a Wi-Fi or Ethernet interface")
    if not link.up:
        raise UserError(f"{name} is down: bring it up with `ip link set {name} up`")
    return name, link.mac


class Kernel:
    """Remembers what the kernel should hold, so that `reconcile` can put back whatever has gone."""

    def __init__(self, config: Config, interface: str, store: Store) -> None:
        self.link: Link | None = None  # None while the interface is down or missing
        self.routes: dict[int, int] = {}
        self.errors = 0
        self.neighbours: dict[int, bytes] = {}
        self._flows: dict[Flow, tuple[int, int]] = {}  # steered: table and next hop
        self._config, self._interface, self._store = config, interface, store
        self._prefix, self._address = IPv4Network(config.prefix), config.address(config.node)
        self._journal = self._read_journal()

    def __enter__(self) -> "Kernel":
        self._netlink = Rtnetlink()
        self._fence = Fence(self._netlink, self._interface, self._prefix)
        try:
            self._refuse_overlap()
            self._sweep()
            self.reconcile()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Forwarding goes off before its fence comes down."""
        for name, value in self._journal.sysctls.items():
            with contextlib.suppress(OSError):
                (SYSCTL_ROOT / name).write_text(value)
        with contextlib.suppress(OSError):
            self._sweep()
        link = self._netlink.link(self._interface)
        if link and self._journal.had_address is False:
            with contextlib.suppress(OSError):
                self._netlink.remove(rtnetlink.address(link.ifindex, self._address))
        self._fence.take_down()
        self._store.save(JOURNAL, b"")
        self._netlink.close()

    def set_route(self, destination: int, via: int | None) -> None:
        if via is not None:
            self.routes[destination] = via
            if self.link:
                self._apply(self._route(self.link, destination, via), add=True)
        elif (old := self.routes.pop(destination, None)) is not None and self.link:
            self._apply(self._route(self.link, destination, old), add=False)

    def steer(self, flow: Flow, via: int | None) -> None:
        """Each flow has a rule and a table of its own, so that changing its hop is one atomic step."""
        if via is not None:
            free = set(rtnetlink.FLOW_TABLES).difference(table for table, _ in self._flows.values())
            table = self._flows[flow][0] if flow in self._flows else min(free)
            self._flows[flow] = table, via
            self._apply_flow(flow, table, via, add=True)
        elif flow in self._flows:
            self._apply_flow(flow, *self._flows.pop(flow), add=False)

    def set_neighbour(self, node: int, mac: bytes | None) -> None:
        if mac is not None:
            self.neighbours[node] = mac
            if self.link:
                self._apply(self._neighbour(self.link, node, mac), add=True)
        elif (old := self.neighbours.pop(node, None)) is not None and self.link:
            self._apply(self._neighbour(self.link, node, old), add=False)

    def reconcile(self) -> None:
        """Changes nothing that is already right. Raises OSError if the interface goes away meanwhile."""
        link = self._netlink.link(self._interface)
        self.link = link = link if link and link.up else None
        if link is None:
            return
        self._fence.put_up(link.ifindex)
        self._netlink.add(rtnetlink.unreachable_route(self._prefix))  # when we die, keeps the mesh off a default route
        self._set_address_and_sysctls(link)
        if tun := self._netlink.link(TUN_NAME):
            if not tun.up or tun.mtu != link.mtu:
                self._netlink.bring_up(tun.ifindex, link.mtu)
            self._netlink.add(rtnetlink.device_route(tun.ifindex, self._prefix, self._address))
        for node, mac in self.neighbours.items():
            self._apply(self._neighbour(link, node, mac), add=True)
        for destination, via in self.routes.items():
            self._apply(self._route(link, destination, via), add=True)
        for flow, (table, via) in self._flows.items():
            self._apply_flow(flow, table, via, add=True)

    def _apply_flow(self, flow: Flow, table: int, via: int, add: bool) -> None:
        """The rule comes ahead of the fence, so it names the way in too. Our own packets have no source yet."""
        source, destination, dscp = flow
        way_in, origin = (
            ("lo", None) if source == self._config.node else (self._interface, self._config.address(source))
        )
        rule = rtnetlink.flow_rule(STEERING, way_in, origin, self._config.address(destination), dscp)
        route = [self._route(self.link, destination, via)] if self.link else []
        for entry in (*route, rule):
            self._apply(rtnetlink.in_table(entry, table), add)

    def _set_address_and_sysctls(self, link: Link) -> None:
        wanted = {
            "all/send_redirects": "0",  # other interfaces keep their own setting, since either one turns it on
            f"{self._interface}/send_redirects": "0",
            f"{self._interface}/accept_redirects": "0",
            f"{self._interface}/rp_filter": "2",  # loose, which overrides a strict `all` for this interface alone
            f"{self._interface}/accept_local": "1",  # after a repair, a packet's new path may cross its sender
            f"{self._interface}/forwarding": "1",
        }
        found = {name: (SYSCTL_ROOT / name).read_text().strip() for name in wanted}
        added = self._netlink.add(rtnetlink.address(link.ifindex, self._address))
        if self._journal.had_address is None:
            self._journal.had_address, self._journal.sysctls = not added, found
            self._store.save(JOURNAL, msgspec.json.encode(self._journal))
        for name, value in wanted.items():
            if found[name] != value:
                (SYSCTL_ROOT / name).write_text(value)

    def _read_journal(self) -> Journal:
        fresh = Journal(BOOT_ID.read_text().strip(), self._interface)
        try:
            old = msgspec.json.decode(self._store.load(JOURNAL) or b"", type=Journal)
        except UNDECODABLE:
            return fresh
        return old if (old.version, old.boot, old.interface) == (fresh.version, fresh.boot, fresh.interface) else fresh

    def _refuse_overlap(self) -> None:
        link = self._netlink.link(self._interface)
        for route in self._netlink.routes():
            elsewhere = route.ifindex is not None and link is not None and route.ifindex != link.ifindex
            if elsewhere and not route.ours and route.destination.subnet_of(self._prefix):
                raise UserError(
                    f"the route to {route.destination} on {socket.if_indextoname(route.ifindex or 0)} lies inside"
                    f" the mesh's {self._prefix}: remove it, or give the fleet another `prefix`"
                )

    def _sweep(self) -> None:
        """Remove every route, steered flow and pinned neighbour of this run, or of one that crashed."""
        for entry in self._netlink.steered():
            self._netlink.remove(entry)
        for route in self._netlink.routes():
            if route.ours and route.destination.subnet_of(self._prefix):
                self._netlink.remove(route.entry)
        if link := self._netlink.link(self._interface):
            for ip, entry in self._netlink.pinned(link.ifindex):
                if IPv4Address(ip) in self._prefix:
                    self._netlink.remove(entry)

    def _route(self, link: Link, destination: int, via: int) -> Entry:
        address = self._config.address
        return rtnetlink.host_route(link.ifindex, address(destination), address(via), self._address)

    def _neighbour(self, link: Link, node: int, mac: bytes) -> Entry:
        return rtnetlink.neighbour(link.ifindex, self._config.address(node), mac)

    def _apply(self, entry: Entry, add: bool) -> None:
        try:
            self._netlink.add(entry) if add else self._netlink.remove(entry)
        except OSError as error:  # the interface has just gone down, as a rule; `reconcile` tries again
            self.errors += 1
            log.debug("the kernel refused a change: %s", error)
