import io
import lzma
import os
import shutil

import pytest
import tomlkit
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from hw import card as cards
from hw import target
from hw.machine import Machine
from onboard import config
from onboard.errors import UserError
from onboard.links.experts import SHIPPED
from tests.hw import images

pytestmark = pytest.mark.usefixtures("offline")
LIBRARY = "opt/hedgehop/current/lib/python{}/site-packages"


@pytest.fixture
def flash(hedgehop, fleet, bookworm, tmp_path):
    def run(*flags, folder=None, image=bookworm, to=tmp_path / "card.img", board="pi4", status=0):
        return hedgehop(
            "flash", folder or fleet.drone(1), "--image", image, "--to", to, "--board", board, *flags, status=status
        )

    return run


@pytest.fixture
def loop_device(tmp_path):
    backing = tmp_path / "backing"
    backing.touch()
    os.truncate(backing, 3 << 30)
    if not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("making a loop device needs root")
    device = images.run("losetup", "--find", "--show", backing).decode().strip()
    yield device, backing
    images.run("losetup", "--detach", device)


def written(card):
    with open(card, "rb") as file:
        return file.read(images.partitions(card)[3][0] + cards.DATA_SEED_BYTES)


def secrets(folder):
    return {path.read_bytes() for path in (folder / "keys").iterdir()}


def test_a_card_holds_the_system_the_agent_and_its_own_settings(flash, fleet, bookworm, tmp_path):
    (fleet.folder / "radio.toml").write_bytes(b'\xef\xbb\xbfcountry = "DE"\r\nchannel = 36\r\n')
    (packed := tmp_path / "os.img.xz").write_bytes(lzma.compress(bookworm.read_bytes(), preset=0))
    assert "first boot by firstrun" in flash(image=packed)
    card = tmp_path / "card.img"
    assert card.stat().st_mode & 0o777 == 0o600

    line = images.boot_file(card, "cmdline.txt").decode().split()
    assert [word for word in line if word.startswith(("console", "init"))] == ["console=tty1", f"init={cards.INIT}"]
    assert images.boot_file(card, "config.txt").decode().split("[all]")[1].endswith("dtoverlay=disable-bt\n")
    settings = tomlkit.parse(images.data_file(card, "machine/config.toml"))
    assert (settings["node"], settings["interface"], settings["mavlink"]) == (1, "mesh0", "/dev/ttyAMA0:57600")
    assert tomlkit.parse(images.data_file(card, "machine/radio.toml"))["channel"] == 36
    software = images.software(card, tmp_path / "software")
    assert (software / LIBRARY.format("3.11") / "onboard/models/hedgehop.onnx").exists()
    assert "torch" not in (software / LIBRARY.format("3.11") / "wanted.txt").read_text()
    assert "hedgehop node" in (software / "etc/systemd/system/multi-user.target.wants/hedgehop.service").read_text()
    for start, _ in images.partitions(card)[1::2]:
        images.run("e2fsck", "-fn", f"{card}?offset={start}")


def test_later_trixie_on_a_pi_5_with_the_learner(flash, tmp_path):
    root = images.skeleton(tmp_path / "root", "3.13", files=["usr/bin/cloud-init"])
    image = images.make_image(tmp_path / "trixie.img", root, images.TRIXIE)
    assert "Python 3.13, first boot by cloud-init" in flash("--learner", image=image, board="pi5")
    card = tmp_path / "card.img"
    line = images.boot_file(card, "cmdline.txt").split()
    assert b"cloud-init=disabled" in line and b"resize" not in line
    assert images.boot_file(card, "config.txt").endswith(b"dtparam=uart0=on\n")
    assert tomlkit.parse(images.data_file(card, "machine/config.toml"))["learner"] == {"enabled": True}
    assert "torch" in (images.software(card, tmp_path / "software") / LIBRARY.format("3.13") / "wanted.txt").read_text()


def test_the_stations_card_runs_the_station(flash, fleet, tmp_path):
    public = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    (tmp_path / "id.pub").write_bytes(public + b" a comment\r\n")
    flash("--ssh-key", tmp_path / "id.pub", folder=fleet.station)
    card = tmp_path / "card.img"
    assert images.data_file(card, "ssh/authorized_keys") == public + b"\n"
    assert images.data_file(card, "machine/keys/roster.json") == (fleet.station / "keys/roster.json").read_bytes()
    assert "mavlink" not in tomlkit.parse(images.data_file(card, "machine/config.toml"))
    assert (
        "hedgehop station"
        in (images.software(card, tmp_path / "s") / "etc/systemd/system/hedgehop.service").read_text()
    )


@pytest.mark.parametrize(
    ("root", "boot", "complaint"),
    [
        ({"machine": 40}, images.EARLY_TRIXIE, "not a 64-bit system"),
        ({"python": "3.9"}, images.BOOKWORM, "has Python 3.9"),
        ({}, images.BOOKWORM | {"cmdline.txt": "root=/dev/mmcblk0p2 init=/opt/setup"}, "first-boot format"),
        ({}, images.EARLY_TRIXIE | {"rpi-preseed.toml": "\n"}, "first-boot format"),
    ],
)
def test_unknown_images_are_refused(flash, tmp_path, root, boot, complaint):
    image = images.make_image(tmp_path / "other.img", images.skeleton(tmp_path / "root", **root), boot)
    assert complaint in flash(image=image, status=1)
    assert not (tmp_path / "card.img").exists()


def test_damaged_downloads_are_named(flash, bookworm, tmp_path):
    start = bookworm.read_bytes()[: 1 << 20]
    cases = {
        "a.img": (start, "cut short"),
        "b.img.xz": (lzma.compress(start)[:-20], "damaged"),
        "c.zip": (b"PK", "not a disk"),
    }
    for name, (data, complaint) in cases.items():
        (tmp_path / name).write_bytes(data)
        assert complaint in flash(image=tmp_path / name, status=1)


def test_a_fleet_goes_card_by_card_and_keeps_its_place(flash, fleet, loop_device, monkeypatch):
    device, backing = loop_device
    monkeypatch.setattr("sys.stdin", io.StringIO("\n\n\n"))  # Enter, with the first card left in
    assert flash("--yes", folder=fleet.folder, to=device, status=1).count("drone-1's card, which is done") == 2
    assert images.data_file(backing, "hostname") == b"drone-1\n"

    with open(device, "r+b") as blank:
        blank.write(bytes(512))
    monkeypatch.setattr("sys.stdin", io.StringIO("\nno\n"))
    assert "unchanged" in flash(folder=fleet.folder, to=device, status=1)
    monkeypatch.setattr("sys.stdin", io.StringIO("\nyes\n"))
    assert "1 of 2 cards are up to date" in flash(folder=fleet.folder, to=device)
    assert images.data_file(backing, "hostname") == b"drone-2\n"
    assert "2 of 2" in flash(folder=fleet.folder, to=device)
    fleet.rekey()
    assert "0 of 2" in flash(folder=fleet.folder, to=device, status=1)


def test_a_card_holds_no_other_machines_secrets(flash, fleet, tmp_path):
    (folder := tmp_path / "cards").mkdir()
    flash(folder=fleet.folder, to=folder)
    card, own = written(folder / "drone-2.img"), secrets(fleet.drone(2))
    others = (secrets(fleet.drone(1)) | secrets(fleet.station)) - own
    assert (fleet.drone(2) / "keys/node.key").read_bytes() in card
    assert len(others) >= 5 and not any(secret in card for secret in others)


def test_a_stations_card_is_wiped_before_it_flies(flash, fleet, loop_device, monkeypatch):
    device, backing = loop_device
    monkeypatch.setattr("fcntl.ioctl", lambda *_: None)  # like a reader that ignores a discard
    flash("--yes", folder=fleet.station, to=device)
    with open(device, "r+b") as card:
        card.seek(far := sum(images.partitions(backing)[3]) - 6)
        card.write(b"secret")
    assert "already the card of station" in flash("--yes", to=device)
    with open(backing, "rb") as card:
        assert os.pread(card.fileno(), 6, far) == bytes(6)


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("keys/node.key", None, "node.key"),
        ("keys/tls.key", None, "missing"),
        ("keys/ca.crt", "cut short", "not a PEM certificate"),
        ("config.toml", "version = 1\nnode = 2", "with the keys of node 1"),
        ("config.toml", 'version = 1\nnode = 1\nmodels = "state"', "cannot read the model"),
        ("config.toml", 'version = 1\nnode = 1\nmavlink = "/dev/ttyAMA0"', "not the URL of a port"),
        ("config.toml", 'version = 1\nnode = 1\nrouter = "hedgehog"', "no router"),
    ],
)
def test_a_folder_whose_agent_would_not_start_makes_no_card(flash, fleet, name, text, complaint):
    path = fleet.drone(1) / name
    path.write_text(text) if text else path.unlink()
    assert complaint in flash(status=1)


@pytest.mark.parametrize("setting", ["{}", "../1/mine"])
def test_models_arrive_whole_wherever_they_lay_on_the_laptop(fleet, tmp_path, setting):
    mine = shutil.copytree(SHIPPED, fleet.drone(1) / "mine")
    (mine / "private.json").touch()
    (fleet.drone(1) / "config.toml").write_text(f"version = 1\nnode = 1\nmodels = '{setting.format(mine)}'")
    Machine(fleet.drone(1)).write(arrived := tmp_path / "arrived")
    assert config.load(arrived).models == str(arrived / "models")
    assert set(os.listdir(arrived / "models")) == set(os.listdir(SHIPPED))


def test_outputs_that_would_mislead_are_refused(flash, hedgehop, fleet, tmp_path):
    assert "not be compressed" in flash(to=tmp_path / "card.img.xz", status=1)
    for name in ("p.tar.gz", "absent/p.tar"):
        assert "name a .tar file" in hedgehop("install", fleet.drone(1), "--to", tmp_path / name, status=1)


def test_a_mounted_device_is_refused(flash, loop_device, tmp_path):
    device, _ = loop_device
    images.run("mke2fs", "-t", "ext4", device, "8M")
    (mounted := tmp_path / "mounted").mkdir()
    images.run("mount", device, mounted)
    try:
        assert f"mounted at {mounted}" in flash("--yes", to=device, status=1)
    finally:
        images.run("umount", mounted)


def test_a_file_is_not_replaced_without_asking(flash, tmp_path, monkeypatch):
    (tmp_path / "card.img").write_text("precious")
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "nobody to ask" in flash(status=1)
    assert (tmp_path / "card.img").read_text() == "precious"


def row(path, kind, **facts):
    plain = dict.fromkeys(["model", "fstype", "label", "mountpoint", "rm", "hotplug", "ro"])
    return plain | {"path": path, "type": kind, "size": 32e9} | facts


@pytest.mark.parametrize(
    ("disk", "complaint"),
    [
        (row("a", "disk"), "fixed disk"),
        (row("a", "disk", rm=True, size=0), "insert the card"),
        (row("a1", "part", rm=True), "only part"),
        (row("a", "disk", rm=True, ro=True), "write-protected"),
        (row("a", "disk", rm=True, children=[row("a1", "part", mountpoint="[SWAP]")]), "a1 is mounted"),
        (row("a", "disk", hotplug=True, children=[row("a1", "part", children=[row("b", "crypt")])]), "in use"),
    ],
)
def test_system_disks_are_refused(disk, complaint):
    with pytest.raises(UserError, match=complaint):
        target.describe_device(disk)


def test_reading_back_finds_a_changed_byte(tmp_path):
    (tmp_path / "meant").write_bytes(b"abc")
    (tmp_path / "card").write_bytes(b"..abd")
    with open(tmp_path / "card", "r+b") as card, pytest.raises(UserError, match="worn or fake"):
        target.verify(card, target.Contents({2: tmp_path / "meant"}, 5, "drone-1"), tmp_path / "card")


def test_an_absent_device_does_not_become_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(target, "DEVICES", tmp_path)
    (tmp_path / "by-id").mkdir()
    with pytest.raises(UserError, match="not a card"):
        target.at_stake(tmp_path / "by-id/unplugged-reader")
