"""The bridge, video and watch mode with real agents and kernels, and the built-in autopilot. -s shows the figures."""

import contextlib
import json
import os
import select
import socket
import time

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from groundstation.fleet import Fleet
from onboard.drivers.queues import priority_queues
from onboard.drivers.status import ask
from onboard.errors import UserError
from onboard.links.link import HORIZON_S
from sitl.scenario import Scenario
from sitl.testbed.autopilot import BuiltinAutopilot
from sitl.testbed.machine import Machine, scratch_folder
from sitl.testbed.options import Options
from sitl.testbed.relay import ground_port
from sitl.testbed.testbed import Testbed
from tests.e2e.ground_program import GroundProgram

QUIET = {"flight": "chain", "videos": 0, "pairs": 0, "telemetry_hz": 0, "command_hz": 0}
STATION, OPERATOR, STRANGER = "10.77.255.1", "192.168.9.2", "192.168.9.3"
SDP = (
    f"v=0\no=- 0 0 IN IP4 {STATION}\ns=-\nc=IN IP4 {STATION}\nt=0 0\nm=video 5004 RTP/AVP 96\na=rtpmap:96 H264/90000\n"
)
FLOOD = """import socket, sys, time
out, start = socket.socket(type=socket.SOCK_DGRAM), time.monotonic()
for number in range(10**6):
    out.sendto(bytes(1300), (sys.argv[1], 5010))
    time.sleep(max(start + number * 1300 * 8 / float(sys.argv[2]) - time.monotonic(), 0))
"""


class Attentive(BuiltinAutopilot):
    """Notes when it reads each command, which it does ten times a second."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.commands = []

    def _obey(self, message):
        if message.get_type() == "COMMAND_LONG":
            self.commands.append((message.command, time.monotonic()))
        super()._obey(message)


@pytest.fixture(scope="module")
def bed():
    with Testbed(Scenario(drones=3, **QUIET), autopilot=Attentive) as bed:
        lan = "ip link add lan type veth peer name laptop; ip link set lan up; ip link set laptop up"
        bed.machines[0].shell(lan, *(f"ip address add {host}/24 dev laptop" for host in (OPERATOR, STRANGER)))
        bed.configure(0, station={"bridge": {"operators": [OPERATOR], "video_ports": [5600]}})
        bed.start()
        bed.wait_for(lambda: bed.path(3, 0) and bed.path(0, 3), "routes both ways")
        yield bed


def udp(machine, host, port):
    opened = machine.open_socket()
    opened.settimeout(30)
    opened.bind((host, port))
    return opened


def acknowledged(bed, ground, drone, command):
    def answers():
        ground.command(drone, command)
        return [ack for _, ack in ground.messages(drone, "COMMAND_ACK") if ack.command == command]

    return bed.wait_for(answers, f"drone {drone} to answer")


def test_a_ground_program_on_the_host_gets_heartbeats_until_it_answers(bed):
    host = socket.socket(type=socket.SOCK_DGRAM)
    host.bind(("127.0.0.1", 0))
    with ground_port(bed.machines[0], 14550, host.getsockname()[1]), GroundProgram(host) as ground:
        bed.wait_for(lambda: all(len(ground.messages(n)) >= 2 for n in (1, 2, 3)), "heartbeats")
        assert {message.get_type() for _, message in ground.heard} == {"HEARTBEAT"}
        acknowledged(bed, ground, 3, mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH)
        bed.wait_for(lambda: all(ground.messages(n, "GLOBAL_POSITION_INT") for n in (1, 2, 3)), "telemetry")
    assert "bytes_to_autopilot" not in bed.status(2)["bridge"]


def test_a_named_operator_gets_mavlink_and_video_and_a_stranger_is_ignored(bed):
    station = bed.machines[0]
    with GroundProgram(udp(station, OPERATOR, 14550)) as ground, udp(station, STRANGER, 14550) as stranger:
        land = ground.mav.command_long_encode(2, 1, mavlink.MAV_CMD_NAV_LAND, *[0] * 8).pack(ground.mav)
        bed.wait_for(lambda: ground.messages(2), "drone 2")
        bed.machines[1].shell(f"ip address add {OPERATOR}/32 dev lo")
        with udp(bed.machines[1], OPERATOR, 0) as lookalike:
            for _ in range(3):
                lookalike.sendto(land, (STATION, 14549))
        for _ in range(3):
            stranger.sendto(land, (OPERATOR, 14549))
        bed.wait_for(lambda: f"ignoring MAVLink from {STRANGER}" in bed.processes[0].log.read_text(), "a refusal", 10)
        acknowledged(bed, ground, 2, mavlink.MAV_CMD_DO_PAUSE_CONTINUE)
        assert mavlink.MAV_CMD_NAV_LAND not in [ack.command for _, ack in ground.messages(2, "COMMAND_ACK")]
    with udp(station, OPERATOR, 5600) as player, udp(bed.machines[3], "", 0) as camera:
        for _ in range(3):
            camera.sendto(b"picture", (STATION, 5600))
        assert player.recv(100) == b"picture"


def test_h264_over_rtp_plays_across_three_hops(bed, tmp_path):
    (tmp_path / "video.sdp").write_text(SDP)
    play = (
        f"ffmpeg -v error -protocol_whitelist file,udp,rtp -probesize 32k -analyzeduration 300k -i {tmp_path}/video.sdp"
    )
    player = bed.machines[0].spawn(f"{play} -frames:v 50 -f framecrc {tmp_path}/frames")
    bed.wait_for(lambda: ":138C " in bed.machines[0].shell("cat /proc/net/udp /proc/net/udp6"), "the player")
    film = "-re -f lavfi -i testsrc2=size=640x360:rate=25 -c:v libx264 -preset ultrafast -tune zerolatency -b:v 800k"
    camera = bed.machines[3].spawn(f"ffmpeg -v error {film} -g 12 -f rtp rtp://{STATION}:5004?pkt_size=1200")
    try:
        assert player.wait() == 0, player.last_output()
    finally:
        camera.stop()
    frames = [line for line in (tmp_path / "frames").read_text().splitlines() if not line.startswith("#")]
    print(f"\n{len(frames)} frames; the decoder said: {player.last_output() or 'nothing'}")
    assert len({line.split()[-1] for line in frames}) >= 45  # distinct pictures


def test_commands_pass_a_stream_that_overloads_their_path(bed):
    with GroundProgram(udp(bed.machines[0], "127.0.0.1", 14550)) as ground, udp(bed.machines[0], "", 5010):
        acknowledged(bed, ground, 3, mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH)
        flood = bed.machines[3].spawn(["python", "-c", FLOOD, STATION, "16e6"])

        def rates():
            return [max((flow["Bps"] for flow in bed.status(n)["flows"]), default=0) for n in (3, 1)]

        bed.wait_for(lambda: (found := rates())[0] > 1.5 * found[1] > 100_000, "an overload")
        sent = {}
        for command in range(40_000, 40_100):  # numbers that mean nothing to an autopilot
            sent[command] = time.monotonic()
            ground.command(3, command)
            time.sleep(0.04)
        offered, carried = rates()
        flood.stop()
        acknowledged(bed, ground, 3, mavlink.MAV_CMD_NAV_LAND)
    arrivals = [(command, at) for command, at in bed.autopilots[3].commands if command in sent]
    delays_ms = [1000 * (at - sent[command]) for command, at in arrivals]
    print(f"\n{offered * 8e-6:.1f} Mbit/s offered and {carried * 8e-6:.1f} carried; of 100 commands,", end=" ")
    print(f"{sum(ms < 250 for ms in delays_ms)} came within 250 ms, and the slowest in {max(delays_ms):.0f} ms")
    assert len(arrivals) >= 95
    assert [command for command, _ in arrivals] == sorted(dict(arrivals))  # in order, and once each


def test_watch_mode_runs_beside_babeld_and_records_a_break(tmp_path):
    fleet, state = Fleet(tmp_path), ["ip -4 -o address", "ip -4 route show table all", "ip rule", "ls /sys/class/net"]
    fleet.init(2, "10.77.0.0/16")

    def status(drone):
        try:
            return ask(fleet.drone(drone))
        except UserError:
            return {"neighbours": []}

    with Testbed(Scenario(router="babeld", drones=2, **QUIET), Options(interval=0.1)) as bed:
        bed.start()
        watch = [["hedgehop", "node", fleet.drone(n), "--interface", "wlan0", "--watch"] for n in (1, 2)]
        bed.wait_for(lambda: bed.path(2, 0) and bed.path(0, 2) and bed.path(1, 2), "babeld's routes")
        before = bed.machines[1].shell(*state)
        watchers = [bed.machines[n].spawn(command) for n, command in enumerate(watch, 1)]
        bed.wait_for(lambda: [link for link in status(1)["neighbours"] if link["heard_there"] == 1], "a sound link")
        time.sleep(HORIZON_S + 1)  # a link must be sound for a while before its break counts
        assert bed.machines[1].shell(*state) == before
        assert "ttl=63" in bed.machines[2].run(f"ping -c 2 -i 0.2 {STATION}").output
        bed.cut(1, 2)
        bed.wait_for(lambda: status(1)["watch"]["breaks"], "the break")
        assert watchers[0].stop() == 0
        assert "false_alarms" in watchers[0].last_output()
    score = json.loads((fleet.drone(1) / "state/watch.json").read_text())
    assert (score["breaks"], score["foreseen"]) == (1, 0)  # nothing announces a cut


def test_the_kernels_queues_send_commands_then_telemetry_then_video(monkeypatch):
    with scratch_folder() as scratch, contextlib.closing(Machine("radio", b"\2" + bytes(5), "", scratch)) as machine:
        machine.bring_up()
        machine.shell("ip address add 10.77.0.1/16 dev wlan0", "ip neigh add 10.77.0.2 lladdr 2:0:0:0:0:2 dev wlan0")

        def tc(commands):
            code, output = machine.run(["sh", "-c", 'echo "$0" | tc -batch -', "\n".join(commands)])
            return output if code else None

        monkeypatch.setattr("onboard.drivers.queues._tc", tc)
        before, order = machine.shell("tc qdisc"), []
        with priority_queues("wlan0", 100), machine.open_socket() as out:
            for dscp in [0] * 12 + [40, 48] * 2:
                out.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, dscp << 2)
                out.sendto(bytes(700), ("10.77.0.2", 9))
            while select.select([machine.tap], [], [], 0.5)[0]:
                frame = os.read(machine.tap, 2000)
                order += [frame[15] >> 2] if frame[12:14] == b"\x08\x00" else []
        assert machine.shell("tc qdisc") == before
    assert sorted(filter(None, order)) == [40, 40, 48, 48]
    assert order[-3:] == [0, 0, 0]
