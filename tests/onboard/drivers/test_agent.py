"""Real agents on the real kernel: three machines in a line, 1 - 2 - 3, joined by a perfect radio."""

import contextlib
import itertools
import json
import os
import select
import signal
import socket
import struct
import sys
import threading
import time

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from groundstation.fleet import Fleet
from onboard.drivers.status import ask
from onboard.errors import UserError
from sitl.testbed.machine import Machine, scratch_folder, wait_for

SETTINGS = "grep -r . /proc/sys/net/ipv4/conf/all /proc/sys/net/ipv4/conf/wlan0"
SNAPSHOT = ["ip -4 -o address", "ip -4 route show table all", "ip neigh show nud permanent", SETTINGS]
SNAPSHOT += ["ip -d rule", "ip -d -6 rule"]
AS_IN_A_CROWD = "import sys, onboard.agent, onboard.cli; onboard.agent.CROWD = 0; sys.exit(onboard.cli.main())"
SIGNAL_PORT, MAVLINK_PORT, CONTROL_PORT = 14600, 14550, 7707


class Line:
    def __init__(self, machines, fleet):
        self.machines, self.fleet, self.agents = machines, fleet, {}
        self.links = {frozenset(pair) for pair in itertools.pairwise(machines)}
        self.frames = []  # (sender, frame)
        self.running = True

    def carry(self):
        taps = {machine.tap: number for number, machine in self.machines.items()}
        while self.running:
            for tap in select.select(list(taps), [], [], 0.05)[0]:
                frame = os.read(tap, 2000)
                self.frames.append((taps[tap], frame))
                for other, number in taps.items():
                    if {number, taps[tap]} in self.links:
                        with contextlib.suppress(OSError):  # its interface is down
                            os.write(other, frame)

    def command(self, number, *flags):
        return ["hedgehop", "node", self.fleet.drone(number), "--interface", "wlan0", *flags]

    def start(self, number):
        flags = "--signal-port", SIGNAL_PORT, "--mavlink", f"udpin:127.0.0.1:{MAVLINK_PORT}"
        command = self.command(number, *flags)
        if number == 3:  # this one reads its beacons in batches, as it would among many neighbours
            command[:1] = sys.executable, "-c", AS_IN_A_CROWD
        self.agents[number] = self.machines[number].spawn(command)

    def status(self, number):
        assert self.agents[number].poll() is None, self.agents[number].last_output()
        with contextlib.suppress(UserError):
            return ask(self.fleet.drone(number))

    def routes(self, number):
        found = json.loads(self.machines[number].shell("ip -j route show proto 77"))
        return {last_byte(route["dst"]): last_byte(route["gateway"]) for route in found if "gateway" in route}

    def settle(self):
        wanted = {1: {2: 2, 3: 2}, 2: {1: 1, 3: 3}, 3: {1: 2, 2: 2}}
        wait_for(lambda: all(self.status(n) and self.routes(n) == wanted[n] for n in wanted), "all routes")

    @contextlib.contextmanager
    def udp(self, number, port=0):
        with self.machines[number].open_socket() as opened:
            opened.settimeout(30)
            opened.bind(("", port))
            yield opened


def last_byte(address):
    return int(address.rpartition(".")[2])


@pytest.fixture(scope="module")
def running_line(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("line") / ("a long name " * 10))
    fleet.init(3, "10.77.0.0/16")
    with contextlib.ExitStack() as stack:
        scratch, machines = stack.enter_context(scratch_folder()), {}
        for number in (1, 2, 3):
            machine = Machine(f"drone{number}", bytes([2, 0, 0, 0, 0, number]), f"10.77.0.{number}", scratch)
            machines[number] = stack.enter_context(contextlib.closing(machine))
            machine.bring_up()
        # The relay is a careless host: it forwards everything, and has a second network with a default route.
        machines[2].shell(
            "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter",
            "ip link add eth0 type veth peer name camera; ip link set camera up",
            "ip address add 192.168.7.1/24 dev eth0; ip link set eth0 up; ip route add default via 192.168.7.2",
        )
        line = Line(machines, fleet)
        line.untouched = {number: machine.shell(*SNAPSHOT) for number, machine in machines.items()}
        radio = threading.Thread(target=line.carry)
        radio.start()
        stack.callback(radio.join)
        stack.callback(setattr, line, "running", False)
        for number in machines:
            line.start(number)
        yield line


@pytest.fixture
def line(running_line):
    running_line.settle()
    yield running_line
    for agent in running_line.agents.values():
        assert "Traceback" not in agent.log.read_text()


def test_traffic_crosses_the_relay_and_is_counted_by_flow(line):
    with line.udp(1) as sender, line.udp(3, 9000) as receiver:
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 34 << 2 | 1)

        def flows_at_relay():
            sender.sendto(b"video", ("10.77.0.3", 9000))
            assert receiver.recvfrom(99) == (b"video", ("10.77.0.1", sender.getsockname()[1]))
            return line.status(2)["flows"]

        (flow,) = wait_for(flows_at_relay, "the flow")
    assert (flow["source"], flow["destination"], flow["dscp"]) == (1, 3, 34)
    assert not [frame for _, frame in line.frames if frame[12:14] == b"\x08\x06"], "a pinned neighbour needs no ARP"
    beacons = [frame for _, frame in line.frames if frame[:6] == b"\xff" * 6]
    assert {(frame[15] >> 2, frame[22]) for frame in beacons} == {(48, 1)}  # DSCP, TTL


def dropped(status):
    return sum(count for name, count in status["counters"].items() if name.startswith("dropped_"))


def test_status_shows_the_autopilot_signal_reports_and_junk(line):
    with line.udp(1) as local, line.udp(2) as neighbour, local.makefile("wb", buffering=0) as stream:
        before = dropped(line.status(1))
        neighbour.sendto(b"junk" * 20, ("10.77.0.1", CONTROL_PORT))
        local.sendto(b"junk", ("127.0.0.1", SIGNAL_PORT))
        local.connect(("127.0.0.1", MAVLINK_PORT))
        copter = mavlink.MAVLink(stream, 1, 1)

        def seen():
            copter.ekf_status_report_send(831, 0, 0, 0, 0, 0)
            copter.global_position_int_send(1, -353_000_000, 1_490_000_000, 600_000, 0, 0, 0, 0, 0)
            local.sendto(b'{"02:00:00:00:00:02": -71}', ("127.0.0.1", SIGNAL_PORT))
            status = line.status(1)
            levels = [neighbour["dbm"] for neighbour in status["neighbours"]]
            return status["position"] and status["position"]["lat"] == pytest.approx(-35.3) and levels == [-71]

        wait_for(seen, "the position and the reports")
    status = json.loads(line.machines[1].run(["hedgehop", "status", line.fleet.drone(1), "--json"]).output)
    assert status["machine"]["bad_signal_reports"] == 1
    assert dropped(status) > before
    assert "routes" in line.machines[1].run(["hedgehop", "status", line.fleet.drone(1)]).output


def udp_frame(mac, source, destination, payload):
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    header = struct.pack("!BBHIBBH", 0x45, 0, 28 + len(payload), 0, 64, 17, 0) + addresses
    checksum = 0xFFFF - sum(struct.unpack("!10H", header)) % 0xFFFF
    header = header[:10] + struct.pack("!H", checksum) + addresses
    return mac + b"\x02" * 6 + b"\x08\x00" + header + struct.pack("!4H", 9, 9000, 8 + len(payload), 0) + payload


def test_nothing_passes_between_the_mesh_and_another_network(line):
    relay = line.machines[2]
    relay.shell("ip neigh replace 192.168.7.2 lladdr 02:00:00:00:07:02 dev eth0 nud reachable")
    eth0 = bytes.fromhex(relay.shell("cat /sys/class/net/eth0/address").replace(":", ""))
    with relay.open_socket(socket.SOCK_RAW, socket.AF_PACKET, socket.htons(0x800)) as camera:
        camera.bind(("camera", 0x800))
        camera.settimeout(30)
        with line.udp(2) as own, line.udp(3, 9000) as drone:
            camera.send(udp_frame(eth0, "192.168.7.2", "10.77.0.3", b"leak"))
            os.write(relay.tap, udp_frame(relay.mac, "10.77.0.1", "192.168.7.2", b"leak"))
            os.write(relay.tap, udp_frame(relay.mac, "192.168.8.2", "10.77.0.3", b"leak"))
            os.write(relay.tap, udp_frame(relay.mac, "10.77.0.1", "10.77.0.3", b"relayed"))
            own.sendto(b"own", ("192.168.7.2", 9000))
            assert drone.recv(99) == b"relayed"
            assert camera.recv(99).endswith(b"own")
    assert not [frame for _, frame in line.frames if frame.endswith(b"leak")]


def udp6_frame(mac, source, destination, payload):
    addresses = b"".join(socket.inet_pton(socket.AF_INET6, address) for address in (source, destination))
    size = 8 + len(payload)
    checksum = (
        0xFFFF - int.from_bytes(addresses + struct.pack("!5H", size, 17, 9, 9000, size) + payload, "big") % 0xFFFF
    )
    header = struct.pack("!IHBB", 6 << 28, size, 17, 64) + addresses
    return mac + b"\x02" * 6 + b"\x86\xdd" + header + struct.pack("!4H", 9, 9000, size, checksum) + payload


def taken_in(machine, ways):
    """The pairs of source and destination by which the mesh reaches a program that listens on all addresses."""
    with machine.open_socket(family=socket.AF_INET6) as program:
        program.bind(("::", 9000))
        program.settimeout(30)
        for number, (source, destination) in enumerate(ways):
            frame = udp6_frame if ":" in source else udp_frame
            os.write(machine.tap, frame(machine.mac, source, destination, b"%02d" % number))
        os.write(machine.tap, udp_frame(machine.mac, "10.77.0.1", "10.77.0.2", b"end"))
        return [ways[int(number)] for number in iter(lambda: program.recv(9), b"end")]


def test_the_mesh_reaches_only_the_addresses_of_the_radio(line):
    relay = line.machines[2]
    radios = "192.168.9.1/24 dev wlan0"  # as for the web page of a radio on Ethernet
    added = ["fd00:7::1/64 dev eth0 nodad", "fe80::7/64 dev eth0 nodad", "fe80::2/64 dev wlan0 nodad", radios]
    relay.shell(*(f"ip address add {address}" for address in added))
    allowed = [("192.168.9.2", "192.168.9.1"), ("fe80::1", "fe80::2"), ("fe80::1", "ff02::1")]
    other_addresses = [("10.77.0.1", "192.168.7.1"), ("10.77.0.1", "192.168.7.255"), ("fe80::1", "fd00:7::1")]
    answered_elsewhere = [("192.168.7.2", "10.77.0.2"), ("fd00:7::2", "fe80::2")]
    ways = [*allowed, *other_addresses, *answered_elsewhere, ("fe80::1", "fe80::7")]
    wait_for(lambda: "192.168.9" in relay.shell("ip rule"), "the new address to be noticed")
    assert taken_in(relay, ways) == allowed
    line.agents[2].stop(signal.SIGKILL)
    assert taken_in(relay, ways) == allowed
    relay.shell("ip rule del pref 0 iif wlan0", "ip -6 rule del pref 0 iif wlan0")
    assert taken_in(relay, ways) == ways[:-1], "as on any Linux host"
    relay.shell(f"ip address del {radios}")
    line.start(2)
    line.settle()
    assert taken_in(relay, ways) == allowed[1:]
    assert "192.168.9" not in relay.shell("ip rule")


def test_ipv6_is_not_forwarded_from_the_mesh(line):
    relay = line.machines[2]
    relay.shell(
        "echo 1 > /proc/sys/net/ipv6/conf/all/forwarding; ip -6 route add fd00:8::/64 dev eth0",
        "ip neigh add fd00:8::2 lladdr 02:00:00:00:07:02 dev eth0 nud reachable",
    )
    with relay.open_socket(socket.SOCK_RAW, socket.AF_PACKET) as camera:
        camera.bind(("camera", 0x86DD))
        camera.settimeout(30)
        os.write(relay.tap, udp6_frame(relay.mac, "fd00:1::1", "fd00:8::2", b"leak"))
        with relay.open_socket(family=socket.AF_INET6) as own:
            own.sendto(b"own", ("fd00:8::2", 9000))
        while not (frame := camera.recv(2000)).endswith(b"own"):
            assert not frame.endswith(b"leak")


def test_control_datagrams_take_one_hop_whatever_the_routes_say(line):
    send = "from onboard.drivers.control import *; ControlSocket('wlan0', 7799).send(b'direct', '10.77.0.3')"
    drone = line.machines[1]
    drone.shell("ip neigh replace 10.77.0.3 lladdr 02:00:00:00:00:03 dev wlan0 nud reachable")
    assert drone.run([sys.executable, "-c", send]) == (0, "")
    frames = wait_for(lambda: [frame for _, frame in line.frames if frame.endswith(b"direct")], "the datagram")
    assert [frame[:6] for frame in frames] == [line.machines[3].mac]


def test_packets_wait_a_second_for_a_route_and_no_longer(line):
    line.links.remove({2, 3})
    wait_for(lambda: 3 not in line.routes(1), "the route to go")
    with line.udp(1) as sender, line.udp(3, 9000) as receiver:
        before = line.status(1)["machine"]
        sender.sendto(b"stale", ("10.77.0.3", 9000))
        wait_for(lambda: line.status(1)["machine"] != before, "the packet to be caught")
        time.sleep(1)
        line.links.add(frozenset({2, 3}))
        for number in itertools.count():
            sender.sendto(b"%d" % number, ("10.77.0.3", 9000))
            if select.select([receiver], [], [], 0.02)[0] or number > 2000:
                break
        assert receiver.recv(99).isdigit()
    assert line.status(1)["machine"]["released"] > before["released"]


def test_routes_return_after_the_interface_goes_down_and_up(line):
    relay = line.machines[2]
    relay.shell("ip link set wlan0 down; ip address flush dev wlan0")
    wait_for(lambda: not line.status(2)["machine"]["up"], "the agent to notice")
    relay.shell("ip link set wlan0 up")
    line.settle()
    wait_for(lambda: line.machines[1].run("ping -c 1 -W 1 10.77.0.3").exit_code == 0, "an answer")
    assert "dev hedgehop0" in relay.shell("ip route get 10.77.0.99")
    assert relay.shell("ip neigh show nud permanent").count("PERMANENT") == 2


@pytest.mark.parametrize(
    ("folder", "flags", "named"),
    [
        (1, [], "already running"),
        (2, [], "another agent"),
        (2, ["--interface", "wlan9"], "no interface 'wlan9'"),
        (2, ["--router", "best"], "no router 'best'"),
        (2, ["--mavlink", "udp:14550"], "not the URL of a port"),
    ],
)
def test_a_start_that_is_refused_gives_one_line_and_harms_nothing(line, fleet, folder, flags, named):
    command = line.command(1, *flags)
    command[2] = command[2] if folder == 1 else fleet.drone(folder)
    code, output = line.machines[1].run(command)
    assert (code, output.count("\n"), named in output) == (1, 1, True), output
    assert "dev hedgehop0" in line.machines[1].shell("ip route get 10.77.0.99")
    line.settle()


def test_a_start_that_fails_late_leaves_nothing_behind(line, tmp_path):
    drone = line.machines[3]
    assert line.agents[3].stop() == 0
    code, output = drone.run(line.command(3, "--models", tmp_path))
    left = drone.shell(*SNAPSHOT)
    line.start(3)
    assert (code, output.count("\n"), str(tmp_path) in output) == (1, 1, True), output
    assert left == line.untouched[3]


@pytest.mark.parametrize("length", [16, 32])
@pytest.mark.parametrize("refused", [False, True])
def test_a_mesh_address_that_the_machine_already_had_is_left_as_it_was(line, length, refused):
    drone = line.machines[3]
    assert line.agents[3].stop() == 0
    drone.shell(f"ip address add 10.77.0.3/{length} dev wlan0")
    if refused:
        drone.shell("ip route add 10.77.9.0/24 dev lo")
    try:
        before = drone.shell(*SNAPSHOT)
        line.start(3)
        if refused:
            assert line.agents[3].wait() == 1 and "lies inside" in line.agents[3].last_output()
        else:
            line.settle()
            assert line.agents[3].stop() == 0
        assert drone.shell(*SNAPSHOT) == before
    finally:
        drone.shell("ip -4 address flush dev wlan0", "ip route flush 10.77.9.0/24")
        line.start(3)


def test_the_removal_of_the_tun_device_ends_the_agent_with_one_line(line):
    drone, agent = line.machines[3], line.agents[3]
    drone.shell("ip link delete hedgehop0")
    code, left = agent.wait(), drone.shell(*SNAPSHOT)
    line.start(3)
    assert (code, left) == (1, line.untouched[3])
    assert "hedgehop0 has been removed" in agent.last_output() and "Traceback" not in agent.log.read_text()


def test_a_restart_clears_up_after_a_crash_and_a_clean_exit_restores_everything(line):
    relay = line.machines[2]
    line.agents[2].stop(signal.SIGKILL)
    assert "No route to host" in relay.run("ip route get 10.77.0.99").output, "not by the default route"
    relay.shell("ip route add 10.77.0.9 via 10.77.0.1 dev wlan0 onlink proto 77")
    line.start(2)
    line.settle()
    for number, agent in line.agents.items():
        assert agent.stop() == 0
        assert line.machines[number].shell(*SNAPSHOT) == line.untouched[number]
        assert not (line.fleet.drone(number) / "status.sock").exists()
        line.start(number)
