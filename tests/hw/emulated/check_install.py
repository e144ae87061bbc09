"""The offline package under real systemd, on a writable system whose radio is on Ethernet."""

import shutil

from onboard.cli import main
from tests.hw.emulated.guest import Guest

FILES = "find /etc /opt /usr/local /var/lib -xdev -name '*hedgehop*'"


def test_install_upgrade_go_back_and_remove(pc_image, fleet, tmp_path):
    (fleet.folder / "radio.toml").write_text('mode = "ethernet"')
    settings = fleet.drone(1) / "config.toml"
    settings.write_text(f'interface = "eth7"\n{settings.read_text()}')
    package = tmp_path / "package.tar"
    assert main(["install", str(fleet.drone(1)), f"--to={package}", "--arch=amd64", "--python=3.11"]) == 0

    with Guest(shutil.copy(pc_image, tmp_path / "system.img"), radios=0, disks=[package]) as guest:
        guest.wait_for("systemctl is-active -q multi-user.target")
        guest.run(
            "ip link add eth7 type veth; mount -t tmpfs none /opt; mount -t tmpfs none /mnt; tar xf /dev/vdb -C /mnt"
        )
        install = "unset PYTHONPYCACHEPREFIX; HEDGEHOP_START_S=20 HEDGEHOP_STEADY_S=3 /mnt/hedgehop-drone-1/install"
        assert "is running" in guest.run(install)
        assert guest.status()["address"] == "10.77.0.1"

        release, kept = guest.run("readlink /opt/hedgehop/current"), "/var/lib/hedgehop/state/kept"
        guest.run(f"touch {kept}; sed -i '1i relay = false' /mnt/hedgehop-drone-1/machine/config.toml")
        assert "is running" in guest.run(install)
        assert guest.status()["machine"]["relay"] is False and release not in guest.run("ls /opt/hedgehop")

        guest.run("sed -i '1i router = \"none such\"' /mnt/hedgehop-drone-1/machine/config.toml")
        assert "the one before it is back" in guest.run(f"! ({install})")
        status = guest.wait_for_agent()
        assert (status["router"], status["machine"]["relay"]) == ("hedgehop", False)
        guest.run(f"[ -e {kept} ]")

        guest.run("/opt/hedgehop/current/install --remove")
        assert guest.run(f"{FILES}; ip route; ip rule | grep eth7 || true; grep hedgehop /etc/passwd || true") == ""
