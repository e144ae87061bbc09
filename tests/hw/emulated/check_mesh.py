"""Real 802.11s, between mac80211_hwsim radios in one guest."""

import base64
import io
import json
import tarfile

from hw.machine import Machine
from tests.hw.emulated.guest import Guest


def send(guest, folder):
    """Into /run."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(folder, folder.name)
    guest.run(f"echo {base64.b64encode(packed.getvalue()).decode()} | base64 -d | tar xz -C /run")


def add_drone(guest, fleet, node):
    """In a network namespace, with a radio of its own."""
    Machine(fleet.drone(node)).write(folder := fleet.folder / "sent" / str(node))
    send(guest, folder)
    phy = f"$(cat /sys/class/net/wlan{node - 1}/phy80211/name)"
    guest.run(f"ip netns add {node}; iw phy {phy} set netns name {node}; ip -n {node} link set lo up")


def start(guest, node):
    for name, command, ready in [("radio", "radio", "is up"), ("agent", "node", "is at")]:
        log = f"/run/{node}.{name}"
        guest.run(f"ip netns exec {node} hedgehop {command} /run/{node} >{log} 2>&1 & echo $! >{log}.pid")
        guest.wait_for(f"grep -q '{ready}' {log}")


def test_three_agents_mesh_and_keep_others_out(pc_image, flash, fleet):
    with Guest(flash(pc_image), radios=4) as guest:
        guest.wait_for_agent()
        (fleet.drone(4) / "keys/radio.key").write_text("0" * 32)
        for node in (2, 3, 4):
            add_drone(guest, fleet, node)
            start(guest, node)

        guest.wait_for("ping -c1 -W1 10.77.0.2 && ping -c1 -W1 10.77.0.3 && ip netns exec 2 ping -c1 -W1 10.77.0.3")
        guest.wait_for("grep -q SAE-AUTH-FAILURE /run/4.radio")
        for folder, others in [("/var/lib/hedgehop", [2, 3]), ("/run/2", [1, 3]), ("/run/3", [1, 2]), ("/run/4", [])]:
            neighbours = guest.status(folder)["neighbours"]
            print(folder, [(n["node"], n["dbm"]) for n in neighbours])
            assert [n["node"] for n in neighbours] == others
            assert all(-90 < n["dbm"] < 0 for n in neighbours)
        assert "country DE" in guest.run("iw reg get")
        assert "(unmanaged)" in guest.run("nmcli -g GENERAL.STATE device show mesh0")

        report = json.loads(guest.run("hedgehop doctor /var/lib/hedgehop --json", check=False))
        levels = {finding["check"]: finding["level"] for finding in report["findings"]}
        assert {check for check in levels if levels[check] != "ok"} == {"serial port", "heartbeat"}, report
        assert {"radio", "encryption", "power saving", "firewall", "onnxruntime"} <= set(levels)
        guest.run("systemctl is-active hedgehop-doctor.timer; systemctl start hedgehop-doctor")  # in its sandbox
        left = json.loads(guest.run("cat /var/lib/hedgehop/state/doctor.json"))["findings"]
        assert {finding["check"] for finding in left} == {"serial port", "heartbeat"}, left

        # A radio that is pulled out and put back: the agent waits for it, and its peers take it in again.
        guest.run("phy=$(cat /sys/class/net/mesh0/phy80211/name); echo $phy >/run/phy; ip netns add away")
        guest.run("iw phy $(cat /run/phy) set netns name away; sleep 8; ! ping -c1 -W1 10.77.0.2")
        guest.run("ip netns exec away iw phy $(cat /run/phy) set netns 1")
        guest.wait_for("ping -c1 -W1 10.77.0.2")
        assert guest.run("systemctl show --value -p NRestarts hedgehop") == "0"

        guest.run("kill $(cat /run/4.agent.pid /run/4.radio.pid)")
        guest.wait_for("ip -n 4 link show wlan3 && ! [ -e /run/4/status.sock ]")
        guest.run(
            "ip netns exec 4 sh -ec 'iw wlan3 set type mp; ip link set wlan3 up; iw wlan3 mesh join open freq 2412'"
        )
        refusal = guest.run("! ip netns exec 4 timeout 60 hedgehop node /run/4 --interface wlan3")
        assert "shows no Wi-Fi encryption" in refusal

        guest.run("ip netns exec 3 sh -ec 'iw mesh0 mesh leave; iw mesh0 mesh join open freq 2412'")
        guest.wait_for("grep -q 'shows no Wi-Fi encryption' /run/3.agent", 15)

        guest.run("kill -STOP $(systemctl show --value -p MainPID hedgehop)")
        guest.wait_for("[ $(systemctl show --value -p NRestarts hedgehop) = 1 ]", 180)  # by the watchdog
        guest.wait_for("ping -c1 -W1 10.77.0.2")
