"""Doctor and the agent, in network namespaces of their own."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from unittest import mock

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from hw import iw
from hw.checks import autopilot, link, system
from hw.tools import link_tree
from onboard import config, findings
from onboard.drivers.health import Health
from onboard.errors import Rejected, UserError

HEDGEHOP = f"{sys.executable} -c 'import sys, onboard.cli; sys.exit(onboard.cli.main())'"
LINK = "ip link add mesh0 type veth peer name far; ip link set mesh0 up; ip link set far up; ip link set lo up"
DOCKER = "-P FORWARD DROP", "-N DOCKER-USER", "-A FORWARD -j DOCKER-USER", "-A FORWARD -i docker0 -j ACCEPT"
# Each step adds to the one before, and says whether relayed packets are then dropped.
IPTABLES = [
    (["-A FORWARD -p tcp -j DROP", "-A FORWARD -i eth0 -j REJECT"], False),
    (DOCKER, True),
    (["-A DOCKER-USER -i mesh+ -o mesh0 -j ACCEPT"], False),
    (["-I DOCKER-USER ! -i eth0 -j RETURN"], True),
    (["-I FORWARD -i mesh0 -o mesh0 -j ACCEPT"], False),
    (["-I FORWARD -j REJECT"], True),
]
NFTABLES = [
    (["add table inet t", "add chain inet t in { type filter hook input priority 0; policy drop; }"], False),
    (["add chain inet t f { type filter hook forward priority 0; }", "add rule inet t f counter reject"], True),
    (["insert rule inet t f iif mesh0 oifname mesh0 accept"], False),
]


def isolated(*command):
    if os.geteuid():
        pytest.skip("needs root")
    path = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
    done = subprocess.run(["unshare", "--net", *command], capture_output=True, text=True, env=os.environ | path)
    assert done.returncode == 0, done.stderr
    return done.stdout


def problems(report):
    return {finding["check"]: finding for finding in report["findings"] if finding["level"] == "no-go"}


@pytest.mark.parametrize(
    ("program", "steps"), [("iptables-nft", IPTABLES), ("iptables-legacy", IPTABLES), ("nft", NFTABLES)]
)
def test_firewalls_that_drop_relayed_packets(program, steps):
    if program == "iptables-legacy" and not os.path.exists("/proc/net/ip_tables_names"):
        pytest.skip("this kernel has no legacy iptables")
    script = f"""
import subprocess
from onboard.drivers.firewall import dropped_by
subprocess.run({LINK!r}, shell=True, check=True)
for rules, _ in {steps!r}:
    for rule in rules:
        subprocess.run([{program!r}, *rule.split()], check=True)
    print(dropped_by("mesh0") is not None)
"""
    assert isolated(sys.executable, "-c", script).split() == [str(dropped) for _, dropped in steps]


def test_a_sound_machine_is_go_and_is_left_as_it_was(fleet):
    folder = fleet.drone(1)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    report = json.loads(isolated("sh", "-ec", f"{LINK}; {HEDGEHOP} doctor {folder} --json"))
    assert report["verdict"] == "go"
    assert {"check": "onnxruntime", "level": "ok", "found": "loads", "remedy": ""} in report["findings"]
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_clone_and_docker_are_no_go_and_the_agent_stops_relaying(fleet, tmp_path):
    folder, clone = fleet.drone(1), shutil.copytree(fleet.drone(1), tmp_path / "clone")
    script = f"""{LINK}; iptables-nft -P FORWARD DROP
        {HEDGEHOP} node {folder} --interface mesh0 >&2 &
        unshare --net sh -c 'echo $$ >{tmp_path}/pid; until ip link set far up; do sleep 0.1; done; exec "$@"' - \
            {HEDGEHOP} node {clone} --interface far >&2 &
        until [ -s {tmp_path}/pid ]; do sleep 0.1; done; ip link set far netns $(cat {tmp_path}/pid)
        for try in $(seq 60); do sleep 1; {HEDGEHOP} status {folder} --json | grep own_id && break; done
        {HEDGEHOP} doctor {folder} --json --tell-station || true"""
    status, report = map(json.loads, isolated("--pid", "--fork", "--mount-proc", "sh", "-ec", script).splitlines())
    assert status["machine"]["relay"] is False
    assert "cloned card" in problems(report)["address"]["found"]
    assert problems(report)["firewall"]["remedy"] == "iptables -I FORWARD -i mesh0 -o mesh0 -j ACCEPT"
    assert not findings.decode((folder / "state" / findings.FILE).read_bytes()).go


def test_keys_of_another_drone_are_no_go(fleet):
    shutil.copytree(fleet.drone(2) / "keys", fleet.drone(1) / "keys", dirs_exist_ok=True)
    with pytest.raises(UserError, match="node 1, with the keys of node 2"):
        list(system.keys(fleet.drone(1), config.load(fleet.drone(1))))


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ('router = "Measured"', "no router 'Measured'", "set `router`"),
        ('models = "mine"', "hedgehop.json: No such file", "make it again"),
        ("[station.console]\nprot = 80", "unknown field `prot`", "correct that setting"),
    ],
)
def test_settings_that_would_stop_the_start_are_no_go(fleet, text, cause, remedy):
    with (fleet.station / "config.toml").open("a") as file:
        file.write(text)
    report = json.loads(isolated("sh", "-ec", f"{LINK}; {HEDGEHOP} doctor {fleet.station} --json || true"))
    (finding,) = problems(report).values()
    assert cause in finding["found"] and finding["remedy"].startswith(remedy)


def test_a_runtime_that_crashes_does_not_take_doctor_with_it(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    assert [finding.level for finding in system.runtime()] == ["warning"]


@pytest.mark.parametrize(("system_id", "levels"), [(1, ["ok", "ok", "warning"]), (7, ["no-go"])])
def test_listening_to_an_autopilot(fleet, monkeypatch, system_id, levels):
    monkeypatch.setattr(autopilot, "LISTEN_S", 1.0)
    codec = mavlink.MAVLink(None, system_id, 1)
    heartbeat = codec.heartbeat_encode(2, 3, 0, 0, 3).pack(codec)
    with socket.socket(type=socket.SOCK_DGRAM) as vehicle:
        vehicle.bind(("127.0.0.1", 0))
        threading.Thread(target=lambda: vehicle.sendto(heartbeat, vehicle.recvfrom(300)[1]), daemon=True).start()
        url = f"udpout:127.0.0.1:{vehicle.getsockname()[1]}"
        assert [finding.level for finding in autopilot.vehicle(config.load(fleet.drone(1)), url, None)] == levels


def test_a_console_on_the_serial_port(tmp_path, monkeypatch):
    monkeypatch.setattr(autopilot, "CONSOLES", tmp_path / "active")
    for consoles, level in [("tty1 null", "no-go"), ("tty1", "ok")]:
        (tmp_path / "active").write_text(consoles)
        assert [finding.level for finding in autopilot.serial_port("/dev/null:57600")] == [level]


def test_any_program_that_has_the_port_as_its_terminal_is_in_the_way():
    far, near = os.openpty()
    url = f"{os.ttyname(near)}:57600"
    assert [finding.level for finding in autopilot.serial_port(url)] == ["ok"]
    with subprocess.Popen(["setsid", "--ctty", "sh", "-c", "echo; read line"], stdin=near, stdout=near) as prompt:
        os.read(far, 1)
        (finding,) = autopilot.serial_port(url)
        os.write(far, b"\n")
    os.close(far)
    os.close(near)
    assert finding.level == "no-go" and str(prompt.pid) in finding.remedy


@pytest.mark.parametrize(("others", "level"), [(3, "ok"), (9, "warning"), (None, "warning")])
def test_a_chips_peer_limit_is_held_against_the_fleet(tmp_path, monkeypatch, others, level):
    link_tree(tmp_path, {"mesh0/device/driver": "ath9k_htc"})
    monkeypatch.setattr(link, "INTERFACES", tmp_path)
    monkeypatch.setattr(iw, "iw", lambda *words: "0" if "mesh_fwding" in words else "active")
    assert next(link._settings(iw.Device("mesh0", "phy#0", "mesh point", 2437), None, others)).level == level


def test_a_radio_is_held_against_the_fleets_settings_too(fleet, monkeypatch):
    (fleet.folder / "radio.toml").write_text("channel = 11")
    monkeypatch.setattr(link, "find_interface", mock.Mock())
    monkeypatch.setattr(link, "Wifi", mock.Mock())
    monkeypatch.setattr(iw, "find", lambda name: iw.Device(name, "phy#0", "mesh point", 2437))
    monkeypatch.setattr(iw, "iw", lambda *words: "* 2462 MHz [11]" if "info" in words else "active")
    found = link.check(fleet.station, config.load(fleet.station), "mesh0", None)
    assert [f.found for f in found if f.level == "no-go"] == ["mesh0 mesh point at 2437 MHz, unlike radio.toml"]


def test_only_fresh_findings_go_to_the_station_and_systemd_hears_the_agent(fleet, tmp_path, monkeypatch):
    path, sent = fleet.drone(1) / "state" / findings.FILE, []

    class Backend:
        def load(self, name):
            return path.with_name(name).read_bytes()

        def publish(self, topic, payload):
            sent.append((topic, findings.decode(payload).findings))

    path.write_bytes(findings.encode([]))
    os.utime(path, (0, 0))
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    health, full = Health(fleet.drone(1), 1, "lo", Backend()), findings.Finding("disk", "no-go", "full")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        health.check()
        assert b"WATCHDOG=1" in systemd.recv(100)
    path.write_bytes(findings.encode([full, findings.Finding("clock", "ok", "")]))
    health.check()
    health.check()
    assert sent == [("hedgehop/up/1/doctor", [full])]


@pytest.mark.parametrize("payload", [b"", b"\xff", b'{"version":2,"findings":[]}', b"[" * 50_000])
def test_bad_findings_are_rejected(payload):
    with pytest.raises(Rejected):
        findings.decode(payload)
