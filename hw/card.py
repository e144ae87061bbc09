"""Turns a stock image into cards. All set-up happens here, so a card has no first boot for a power cut to spoil.

A card has four partitions: the image's boot and root, our software, and the machine's data. `system/card-init`
joins them at each boot, and only the last is ever written again.
"""

import secrets
import shutil
from pathlib import Path

from hw import boards, debs, programs, release, ssh, tools
from hw.image import LINUX, FirstBoot, Image, Partition
from hw.machine import Machine
from hw.target import Contents
from onboard.errors import UserError

INIT = "/usr/sbin/hedgehop-init"
ALIGN = 4 << 20  # an SD card's erase block
DATA_BYTES = 2 << 30  # a card of 8 GB holds this beside Raspberry Pi OS Lite
DATA_SEED_BYTES = 48 << 20  # as written; the file system grows into its partition on the drone
_FREE_SPACE = "check the free space in ~/.cache, or set XDG_CACHE_HOME"
RADIO_PROGRAMS = ["ip", "iw", "rfkill", "wpa_supplicant"]

# These resize the root over our partitions, wait for a keyboard, write to the boot partition or fill the
# memory that stands in for the root, or take the UART.
MASKED = """
    apt-daily.timer apt-daily-upgrade.timer dphys-swapfile.service dpkg-db-backup.timer e2scrub_reap.service
    hciuart.service man-db.timer ModemManager.service NetworkManager-wait-online.service
    regenerate_ssh_host_keys.service resize2fs_once.service rpi-eeprom-update.service rpi-resize.service
    serial-getty@ttyAMA0.service sshswitch.service systemd-growfs-root.service systemd-remount-fs.service
    userconfig.service
""".split()  # noqa: SIM905

_CACHED = "[Service]\nCacheDirectory=hedgehop\nEnvironment=PYTHONPYCACHEPREFIX=/var/cache/hedgehop\n"
SETTINGS = {
    "etc/fstab": "# Only /data is written. See /usr/sbin/hedgehop-init.\n",
    "etc/rpi/swap.conf.d/hedgehop.conf": "[Main]\nMechanism=none\n",
    "etc/systemd/journald.conf.d/90-hedgehop.conf": "[Journal]\nStorage=persistent\nSystemMaxUse=64M\n",
    "etc/systemd/system.conf.d/90-hedgehop.conf": "[Manager]\nRuntimeWatchdogSec=15\n",  # a Pi's longest
    # Our software is read-only and was not unpacked by this Python, so its compiled form is kept with the data.
    "etc/systemd/system/hedgehop.service.d/card.conf": _CACHED,
    "etc/systemd/system/hedgehop.service.d/flags.conf": "[Service]\nEnvironmentFile=-/data/flags\n",
    "etc/systemd/system/hedgehop-.service.d/card.conf": _CACHED,
    "var/lib/NetworkManager/NetworkManager.state": "[main]\nWirelessEnabled=true\n",  # or it blocks every radio
}


def kernel_command_line(stock: str, first_boot: FirstBoot) -> str:
    def stays(word: str) -> bool:
        stock_first_boot = word == "resize" or word.startswith(("init=", "systemd.run", "systemd.unit="))
        return not (stock_first_boot or word == "rw" or boards.is_serial_console(word))

    added = ["ro", f"init={INIT}", "panic=5", *(["cloud-init=disabled"] if first_boot == "cloud-init" else [])]
    return " ".join([*filter(stays, stock.split()), *added]) + "\n"


class Cards:
    """Does the work that a fleet's cards share once."""

    def __init__(self, source: Path, board: str, work: Path, ssh_key: str | None = None) -> None:
        self._image = image = Image(source, work)
        self._work, self._ssh_key = work, ssh_key
        self._layers: dict[tuple[object, ...], Path] = {}
        self.first_boot, self.platform = image.first_boot(), image.platform()
        if ssh_key and not image.has("/usr/sbin/sshd"):
            raise UserError(f"{source.name} has no SSH server: use Raspberry Pi OS Lite, or leave out --ssh-key")
        image.write_boot("cmdline.txt", kernel_command_line(image.read_boot("cmdline.txt"), self.first_boot))
        image.write_boot("config.txt", boards.firmware_config(image.read_boot("config.txt"), board))
        image.add_program(INIT, (release.SYSTEM / "card-init").read_bytes())

    def contents(self, machine: Machine) -> Contents:
        """Valid until the next call."""
        layer = self._layer(machine)
        software = Partition(LINUX, _aligned(self._image.root.end), _aligned(layer.stat().st_size))
        data = Partition(LINUX, software.end, DATA_BYTES)
        self._image.add_partitions(software, data)
        self._image.label(machine.name)
        parts = {0: self._image.path, software.start: layer, data.start: self._data(machine)}
        return Contents(parts, data.end, machine.name)

    def _layer(self, machine: Machine) -> Path:
        key = machine.command, machine.interface, frozenset(machine.extras)
        if key not in self._layers:
            tree, packed = self._work / "layer", self._work / f"layer-{len(self._layers)}.img"
            release.build(tree / release.HOME, self.platform, machine.extras)
            wanted = RADIO_PROGRAMS + (["mosquitto"] if machine.is_station else [])
            debs.add_missing(self._image, self.platform.arch, wanted, tree)
            tools.write_tree(tree, SETTINGS | release.system_files(machine.command, machine.interface))
            links = dict.fromkeys(MASKED, "/dev/null")
            links |= {f"multi-user.target.wants/{unit}": f"../{unit}" for unit in release.ENABLED}
            tools.link_tree(tree / "etc/systemd/system", links)
            tools.link_tree(tree, {"usr/local/bin/hedgehop": f"/{release.HOME}/bin/hedgehop"})
            if self._ssh_key:
                ssh.enable(tree)
            plain = ("-noI", "-noD", "-noF", "-no-duplicates")  # a card is quicker than a Pi's decompression
            programs.run("mksquashfs", tree, packed, "-all-root", "-no-xattrs", "-quiet", *plain, remedy=_FREE_SPACE)
            shutil.rmtree(tree)
            self._layers[key] = packed
        return self._layers[key]

    def _data(self, machine: Machine) -> Path:
        tree, packed = self._work / "data", self._work / "data.img"
        machine.write(tree / "machine")
        tools.write_tree(tree, {"hostname": f"{machine.name}\n", "machine-id": f"{secrets.token_hex(16)}\n"})
        if self._ssh_key:
            ssh.write_keys(tree, self._ssh_key)
        packed.write_bytes(b"")  # or the last machine's keys would stay in its free blocks
        layout = ("-t", "ext4", "-T", "default", "-b", 4096, "-J", "size=16", "-L", "hedgehop")
        programs.run("mke2fs", "-q", *layout, "-d", tree, packed, f"{DATA_SEED_BYTES >> 10}k", remedy=_FREE_SPACE)
        shutil.rmtree(tree)
        return packed


def _aligned(size: int) -> int:
    return -(-size // ALIGN) * ALIGN
