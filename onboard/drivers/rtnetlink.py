"""Interfaces, addresses, routes, rules and neighbours as rtnetlink messages."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Interface, IPv4Network, IPv6Network, ip_network
from typing import NamedTuple

from onboard.drivers import netlink
from onboard.drivers.netlink import attribute, attributes, number, text, u32

PROTOCOL = 77  # marks our routes: `ip route show proto 77`
FLOW_TABLES = range(7700, 7732)  # each holds the one route of a steered flow
MAIN_TABLE, LOCAL_TABLE = 254, 255

_NEW_LINK, _GET_LINK = 16, 18
_NEW_ADDRESS, _NEW_ROUTE, _NEW_NEIGHBOUR, _NEW_RULE = 20, 24, 28, 32
_DELETE, _GET = 1, 2  # added to the type that creates a thing
_LINK = struct.Struct("=BxHiII")  # family, hardware type, index, flags, mask of changed flags
_ADDRESS = struct.Struct("=BBBBi")  # family, prefix length, flags, scope, index
_ROUTE = struct.Struct("=BBBBBBBBI")  # family, two prefix lengths, TOS, table, protocol, scope, type, flags
_NEIGHBOUR = struct.Struct("=BxxxiHBB")  # family, index, state, flags, type
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU = 1, 3, 4
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_RTA_DST, _RTA_OIF, _RTA_GATEWAY, _RTA_PRIORITY, _RTA_PREFSRC = 1, 4, 5, 6, 7
_FRA_DST, _FRA_SRC, _FRA_IIFNAME, _FRA_GOTO, _FRA_PRIORITY = 1, 2, 3, 4, 6
_TABLE = 15  # RTA_TABLE and FRA_TABLE alike
_FRA_DSCP = 25  # Linux before 6.12 ignores it
_NDA_DST, _NDA_LLADDR = 1, 2
_ETHERNET, _UP, _ONLINK, _PERMANENT = 1, 0x1, 0x4, 0x80
_UNICAST, _GOTO, _BLACKHOLE, _UNREACHABLE = 1, 2, 6, 7  # as a rule's action, the first means "look in the table"
_LAST_METRIC = 0xFFFFFFFF
_LINK_AND_ADDRESS_EVENTS = 0x11

Network = IPv4Network | IPv6Network


class Link(NamedTuple):
    ifindex: int
    up: bool
    mtu: int
    mac: bytes | None  # None unless it carries Ethernet frames, as Wi-Fi does too


class Entry(NamedTuple):
    """Something that can be added to the kernel and removed again."""

    kind: int
    body: bytes
    flags: int = netlink.EXCLUSIVE


class Route(NamedTuple):
    destination: IPv4Network
    ifindex: int | None
    ours: bool
    entry: Entry


class Rule(NamedTuple):
    priority: int
    table: int
    arriving_on: str | None
    destination: Network | None
    entry: Entry


def address(ifindex: int, ip: str) -> Entry:
    """Without IFA_ADDRESS, a removal would take the first such address, whatever its prefix length."""
    header = _ADDRESS.pack(socket.AF_INET, 32, 0, 0, ifindex)
    return Entry(_NEW_ADDRESS, header + _ip(_IFA_LOCAL, ip) + _ip(_IFA_ADDRESS, ip))


def neighbour(ifindex: int, ip: str, mac: bytes) -> Entry:
    header = _NEIGHBOUR.pack(socket.AF_INET, ifindex, _PERMANENT, 0, 0)
    return Entry(_NEW_NEIGHBOUR, header + _ip(_NDA_DST, ip) + attribute(_NDA_LLADDR, mac), netlink.REPLACE)


def host_route(ifindex: int, ip: str, via: str, source: str) -> Entry:
    hop = u32(_RTA_OIF, ifindex) + _ip(_RTA_GATEWAY, via) + _ip(_RTA_PREFSRC, source)
    return Entry(_NEW_ROUTE, _route(ip, 32, _UNICAST, _ONLINK) + hop, netlink.REPLACE)


def device_route(ifindex: int, network: IPv4Network, source: str) -> Entry:
    """Goes in front of any other route to the same network, and leaves that one in place."""
    hop = u32(_RTA_OIF, ifindex) + _ip(_RTA_PREFSRC, source)
    return Entry(_NEW_ROUTE, _route(str(network[0]), network.prefixlen, _UNICAST) + hop, 0)


def unreachable_route(network: IPv4Network) -> Entry:
    return Entry(
        _NEW_ROUTE, _route(str(network[0]), network.prefixlen, _UNREACHABLE) + u32(_RTA_PRIORITY, _LAST_METRIC)
    )


def rule(
    priority: int,
    table: int | None,
    *,
    arriving_on: str | None = None,
    source: Network | None = None,
    destination: Network | None = None,
    family: int = socket.AF_INET,
) -> Entry:
    """Look what matches up in a table, or with None drop it."""
    lengths = [network.prefixlen if network else 0 for network in (destination, source)]
    action = _UNICAST if table else _BLACKHOLE
    body = _ROUTE.pack(family, *lengths, 0, table or 0, 0, 0, action, 0) + u32(_FRA_PRIORITY, priority)
    for kind, network in ((_FRA_DST, destination), (_FRA_SRC, source)):
        body += attribute(kind, network[0].packed) if network else b""
    return Entry(_NEW_RULE, body + (text(_FRA_IIFNAME, arriving_on) if arriving_on else b""))


def jump(priority: int, target: int, arriving_on: str, family: int) -> Entry:
    """A rule that skips all others before the priority `target`."""
    header = _ROUTE.pack(family, 0, 0, 0, 0, 0, 0, _GOTO, 0)
    return Entry(
        _NEW_RULE, header + u32(_FRA_PRIORITY, priority) + u32(_FRA_GOTO, target) + text(_FRA_IIFNAME, arriving_on)
    )


def flow_rule(priority: int, arriving_on: str, source: str | None, destination: str, dscp: int) -> Entry:
    """To be put `in_table`."""
    match = rule(
        priority,
        MAIN_TABLE,
        arriving_on=arriving_on,
        source=IPv4Network(source) if source else None,
        destination=IPv4Network(destination),
    )
    return match._replace(body=match.body + attribute(_FRA_DSCP, bytes([dscp])))


def in_table(entry: Entry, table: int) -> Entry:
    """A route, or the lookup of a rule, moved out of the main table."""
    return entry._replace(body=entry.body + u32(_TABLE, table))


def _route(ip: str, length: int, kind: int, flags: int = 0) -> bytes:
    return _ROUTE.pack(socket.AF_INET, length, 0, 0, MAIN_TABLE, PROTOCOL, 0, kind, flags) + _ip(_RTA_DST, ip)


def _ip(kind: int, ip: str) -> bytes:
    return attribute(kind, socket.inet_aton(ip))


def watch_interfaces() -> socket.socket:
    """A socket that turns readable when any interface or IPv4 address changes."""
    events = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, netlink.ROUTE)
    events.bind((0, _LINK_AND_ADDRESS_EVENTS))
    return events


class Rtnetlink(netlink.Netlink):
    def __init__(self) -> None:
        super().__init__(netlink.ROUTE)

    def add(self, entry: Entry) -> bool:
        """False if it was there already."""
        try:
            self.request(entry.kind, netlink.CREATE | entry.flags, entry.body)
        except FileExistsError:
            return False
        return True

    def remove(self, entry: Entry) -> None:
        """It is no error if it has gone already, as much does when an interface goes down."""
        try:
            self.request(entry.kind + _DELETE, 0, entry.body)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESRCH, errno.ENODEV, errno.EADDRNOTAVAIL):
                raise

    def link(self, name: str) -> Link | None:
        try:
            (reply,) = self.request(_GET_LINK, 0, bytes(_LINK.size) + text(_IFLA_IFNAME, name))
        except OSError:
            return None
        _, hardware, ifindex, flags, _ = _LINK.unpack_from(reply)
        found = dict(attributes(reply, _LINK.size))
        mac = found[_IFLA_ADDRESS] if hardware == _ETHERNET else None
        return Link(ifindex, bool(flags & _UP), number(found[_IFLA_MTU]), mac)

    def bring_up(self, ifindex: int, mtu: int) -> None:
        self.request(_NEW_LINK, 0, _LINK.pack(0, 0, ifindex, _UP, _UP) + u32(_IFLA_MTU, mtu))

    def routes(self) -> Iterator[Route]:
        """The main IPv4 table."""
        for reply in self._dump(_NEW_ROUTE, _ROUTE):
            _, length, _, _, table, protocol, _, kind, _ = _ROUTE.unpack_from(reply)
            found = dict(attributes(reply, _ROUTE.size))
            if table == MAIN_TABLE:
                ip = socket.inet_ntoa(found.get(_RTA_DST, bytes(4)))
                ifindex = number(found[_RTA_OIF]) if _RTA_OIF in found else None
                entry = Entry(_NEW_ROUTE, _route(ip, length, kind))
                yield Route(IPv4Network((ip, length)), ifindex, protocol == PROTOCOL, entry)

    def addresses(self, ifindex: int) -> Iterator[IPv4Interface]:
        for reply in self._dump(_NEW_ADDRESS, _ADDRESS):
            _, length, _, _, index = _ADDRESS.unpack_from(reply)
            if index == ifindex:
                yield IPv4Interface((dict(attributes(reply, _ADDRESS.size))[_IFA_LOCAL], length))

    def rules(self, family: int) -> Iterator[Rule]:
        """In the order in which they apply."""
        for reply in self._dump(_NEW_RULE, _ROUTE, family):
            found = dict(attributes(reply, _ROUTE.size))
            priority = number(found.get(_FRA_PRIORITY, b"\0"))  # a dump leaves out 0, which a request must name
            way_in = os.fsdecode(found[_FRA_IIFNAME][:-1]) if _FRA_IIFNAME in found else None
            destination = ip_network((found[_FRA_DST], reply[1]), strict=False) if _FRA_DST in found else None
            entry = Entry(_NEW_RULE, reply + u32(_FRA_PRIORITY, priority), flags=0)
            yield Rule(priority, number(found[_TABLE]), way_in, destination, entry)

    def steered(self) -> Iterator[Entry]:
        """The routes in FLOW_TABLES, and the rules that lead there."""
        for kind in (_NEW_ROUTE, _NEW_RULE):
            for reply in self._dump(kind, _ROUTE):
                if number(dict(attributes(reply, _ROUTE.size))[_TABLE]) in FLOW_TABLES:
                    yield Entry(kind, reply)

    def pinned(self, ifindex: int) -> Iterator[tuple[str, Entry]]:
        """An interface's permanent IPv4 neighbours."""
        for reply in self._dump(_NEW_NEIGHBOUR, _NEIGHBOUR):
            _, index, state, _, _ = _NEIGHBOUR.unpack_from(reply)
            if index == ifindex and state & _PERMANENT:
                found = dict(attributes(reply, _NEIGHBOUR.size))
                ip = socket.inet_ntoa(found[_NDA_DST])
                yield ip, neighbour(ifindex, ip, found[_NDA_LLADDR])

    def _dump(self, kind: int, header: struct.Struct, family: int = socket.AF_INET) -> list[bytes]:
        return self.request(kind + _GET, netlink.DUMP, bytes([family]).ljust(header.size, b"\0"))
