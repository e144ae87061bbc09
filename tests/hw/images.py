"""Images laid out as pi-gen lays out Raspberry Pi OS, and ways to look inside the cards made from them."""

import json
import os
import subprocess

from hw.programs import find
from hw.tools import link_tree, write_tree

MIB = 1 << 20
SYS_MODS = "usr/lib/raspberrypi-sys-mods"
COMMAND_LINE = "console=serial0,115200 console=tty1 root=PARTUUID=0a1b2c3d-02 rootfstype=ext4 fsck.repair=yes rootwait"
BOOKWORM = {"cmdline.txt": f"{COMMAND_LINE} quiet init=/{SYS_MODS}/firstboot\n", "config.txt": "[cm4]\notg_mode=1\n"}
EARLY_TRIXIE = BOOKWORM | {"cmdline.txt": f"{COMMAND_LINE} resize\n"}
TRIXIE = EARLY_TRIXIE | {"user-data": "#cloud-config\n", "meta-data": "dsmode: local\n"}
FSTAB = "PARTUUID=0a1b2c3d-01 /boot/firmware vfat defaults 0 2\nPARTUUID=0a1b2c3d-02 / ext4 defaults,noatime 0 1\n"


def run(program, *arguments, stdin=b""):
    return subprocess.run([find(program), *map(str, arguments)], input=stdin, capture_output=True, check=True).stdout


def skeleton(root, python="3.11", machine=183, files=()):
    """Only the files that `flash` looks at."""
    programs = ["usr/sbin/ip", "usr/sbin/iw", "usr/sbin/rfkill", "usr/sbin/wpa_supplicant", "usr/sbin/mosquitto"]
    programs.append("usr/sbin/sshd")
    write_tree(root, dict.fromkeys([*programs, f"{SYS_MODS}/imager_custom", *files], ""))
    link_tree(root, {"usr/bin/python3": f"python{python}"})
    (root / f"usr/bin/python{python}").write_bytes(b"\x7fELF".ljust(18, b"\0") + machine.to_bytes(2, "little"))
    return root


def make_image(path, root, boot, boot_mib=4, root_mib=8):
    """`boot` maps names to text or bytes."""
    start = 4 + boot_mib
    path.write_bytes(b"")
    os.truncate(path, (start + root_mib) * MIB)
    table = f"label-id: 0x0a1b2c3d\n4MiB,{boot_mib}MiB,c\n{start}MiB,,83\n"
    run("sfdisk", "--no-tell-kernel", "--no-reread", path, stdin=table.encode())
    kind = ("-F", 32, "-s", 1) if boot_mib >= 128 else ("-F", 12)
    run("mkfs.vfat", *kind, "-n", "bootfs", "--offset", 4 * MIB // 512, path, boot_mib * 1024)
    for name, data in boot.items():
        run("mcopy", "-i", f"{path}@@4M", "-", f"::{name}", stdin=data if isinstance(data, bytes) else data.encode())
    run(
        "mke2fs",
        "-t",
        "ext4",
        "-L",
        "rootfs",
        "-E",
        f"offset={start * MIB},nodiscard",
        "-d",
        root,
        path,
        f"{root_mib}M",
    )
    return path


def partitions(card):
    """The offset and size of each, in bytes."""
    table = json.loads(run("sfdisk", "--json", card))["partitiontable"]["partitions"]
    return [(512 * row["start"], 512 * row["size"]) for row in table]


def boot_file(card, name):
    return run("mcopy", "-i", f"{card}@@4M", f"::{name}", "-")


def software(card, folder, *paths):
    run("unsquashfs", "-o", partitions(card)[2][0], "-d", folder, card, *paths)
    return folder


def data_file(card, name):
    return run("debugfs", "-R", f"cat {name}", f"{card}?offset={partitions(card)[3][0]}")
