"""Policy rules that keep the mesh apart from other networks. They need no firewall, and outlast a crash."""

import contextlib
import socket
from ipaddress import IPv4Network, IPv6Network

from onboard.drivers import rtnetlink
from onboard.drivers.rtnetlink import Entry, Rtnetlink, rule
from onboard.drivers.tun import TUN_NAME

DELIVERY, STEERING, FORWARDING = 75, 76, 77  # priorities, ahead of the rules that VPNs add
LINK_LOCAL, MULTICAST = IPv6Network("fe80::/10"), IPv6Network("ff00::/8")


class Fence:
    """Linux's first rule takes in a packet for any address of the machine, whichever way it came.

    Packets from the mesh jump over that rule, to ours, which take in only those for the mesh's own interface.
    """

    def __init__(self, netlink: Rtnetlink, interface: str, prefix: IPv4Network) -> None:
        self._netlink, self._interface, self._prefix = netlink, interface, prefix

    def put_up(self, ifindex: int) -> None:
        """Changes nothing that is already right."""
        others = [address for address in self._netlink.addresses(ifindex) if address.ip not in self._prefix]
        hosts = {IPv4Network(ip) for address in others for ip in (address.ip, address.network.broadcast_address)}
        self._remove_deliveries(keep=hosts)
        self._add(socket.AF_INET, [self._delivery(None, host) for host in hosts] + self._ipv4())
        with contextlib.suppress(OSError):  # a kernel without IPv6 has nothing to fence
            self._add(socket.AF_INET6, self._ipv6())

    def take_down(self) -> None:
        for entry in reversed(self._ipv4() + self._ipv6()):
            with contextlib.suppress(OSError):
                self._netlink.remove(entry)
        with contextlib.suppress(OSError):
            self._remove_deliveries(keep=set())

    def _ipv4(self) -> list[Entry]:
        """The answer to a packet with a source outside the prefix would leave by another interface."""
        mesh, prefix = self._interface, self._prefix
        return [
            self._delivery(prefix, prefix),
            rule(FORWARDING, rtnetlink.MAIN_TABLE, arriving_on=mesh, source=prefix, destination=prefix),
            rule(FORWARDING + 1, None, arriving_on=mesh),
            rule(FORWARDING + 2, rtnetlink.MAIN_TABLE, arriving_on="lo", destination=prefix),  # our own packets
            # The kernel checks the source of a packet bound for the TUN as if a reply came from there.
            rule(FORWARDING + 3, rtnetlink.MAIN_TABLE, arriving_on=TUN_NAME, destination=prefix),
            rule(FORWARDING + 4, None, destination=prefix),
            rtnetlink.jump(0, DELIVERY, mesh, socket.AF_INET),
        ]

    def _ipv6(self) -> list[Entry]:
        """The kernel itself keeps link-local addresses to their own interface."""
        return [
            self._delivery(LINK_LOCAL, LINK_LOCAL),
            self._delivery(LINK_LOCAL, MULTICAST),
            rule(FORWARDING, None, arriving_on=self._interface, family=socket.AF_INET6),
            rtnetlink.jump(0, DELIVERY, self._interface, socket.AF_INET6),
        ]

    def _delivery(self, source: rtnetlink.Network | None, destination: rtnetlink.Network) -> Entry:
        family = socket.AF_INET if destination.version == 4 else socket.AF_INET6
        return rule(
            DELIVERY,
            rtnetlink.LOCAL_TABLE,
            arriving_on=self._interface,
            source=source,
            destination=destination,
            family=family,
        )

    def _add(self, family: int, entries: list[Entry]) -> None:
        """Rules of one priority keep the order in which they came, so Linux's own is copied, and then removed."""
        for entry in entries:
            self._netlink.add(entry)
        first = next(self._netlink.rules(family))
        if (first.priority, first.table, first.arriving_on) == (0, rtnetlink.LOCAL_TABLE, None):
            self._netlink.add(first.entry)
            self._netlink.remove(first.entry)

    def _remove_deliveries(self, keep: set[IPv4Network]) -> None:
        """Those for addresses that the interface had, in this run or in one that crashed."""
        for found in self._netlink.rules(socket.AF_INET):
            ours = (found.priority, found.arriving_on) == (DELIVERY, self._interface)
            if ours and found.destination not in {self._prefix, *keep}:
                self._netlink.remove(found.entry)
