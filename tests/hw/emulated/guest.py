"""A card booted under QEMU, with no network, and a shell on its second serial port."""

import itertools
import json
import os
import select
import subprocess
import time

from tests.hw.images import SYS_MODS, boot_file

PATIENCE_S = 1500  # of the host, which may be busy; the guest's own clock counts instructions
SHELL_UNIT = """\
[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes

[Service]
ExecStart=/bin/sh -c 'stty raw -echo; echo listening; cat | sh 2>&1'
Environment=PYTHONPYCACHEPREFIX=/var/cache/hedgehop SYSTEMD_PAGER= SYSTEMD_COLORS=0
StandardInput=tty
StandardOutput=tty
TTYPath=/dev/ttyS1
"""


class Guest:
    """Does what a Pi's firmware does: starts the kernel on the boot partition, with its command line."""

    def __init__(self, card, radios=1, disks=(), clock="utc"):
        self._marks, self._heard, self._listening = itertools.count(), b"", False
        for name in ("kernel8.img", "initramfs8"):
            card.with_name(name).write_bytes(boot_file(card, name))
        line = boot_file(card, "cmdline.txt").decode().strip()
        line = line.replace(f"init=/{SYS_MODS}/firstboot", "")  # a stock image has had its first boot
        line += f" panic=-1 console=ttyS0 mac80211_hwsim.radios={radios} mitigations=off cryptomgr.notests"
        self.console = card.with_name("console.log")
        drives = " ".join(f"-drive file={disk.name},format=raw,if=virtio,cache=unsafe" for disk in (card, *disks))
        command = f"""qemu-system-x86_64 -nodefaults -nic none -display none -no-reboot -m 2048 -smp 1 -cpu Nehalem
            -icount shift=0 -kernel kernel8.img -initrd initramfs8 -serial file:console.log -serial stdio
            -rtc base={clock} -device virtio-rng-pci {drives} -append"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._qemu = subprocess.Popen([*command.split(), line], cwd=card.parent, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Every stop is a power cut."""
        self._qemu.kill()
        self._qemu.communicate()

    def cpu_s(self):
        with open(f"/proc/{self._qemu.pid}/stat") as file:
            return sum(map(int, file.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def run(self, script, check=True):
        if not self._listening:
            self._read_to(b"listening\n")
            self._listening = True
        mark = f"=={next(self._marks)}=="
        self._qemu.stdin.write(f"(set -e; {script}\n) </dev/null; echo {mark}$?{mark}\n".encode())
        output, status = self._read_to(mark.encode()), self._read_to(f"{mark}\n".encode())
        assert not check or status == "0", f"{script}\n{output}"
        return output.strip()

    def wait_for(self, condition, tries=120, pause_s=1):
        log = "journalctl -b -n 60 -o short-monotonic; exit 1"
        self.run(f"n=0; until {condition}; do [ $((n += 1)) -lt {tries} ] || {{ {log}; }}; sleep {pause_s}; done")

    def wait_for_agent(self):
        self.wait_for("[ -e /sys/class/net/hedgehop0 ] && systemctl is-active -q hedgehop")
        return self.status()

    def status(self, folder="/var/lib/hedgehop"):
        return json.loads(self.run(f"hedgehop status {folder} --json"))

    def _read_to(self, mark):
        deadline = time.monotonic() + PATIENCE_S
        while mark not in self._heard:
            ready = select.select([self._qemu.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            data = self._qemu.stdout.read(65536) if ready else b""
            assert data, (
                f"the guest stopped:\n{self._heard.decode()}\n{self.console.read_text(errors='replace')[-3000:]}"
            )
            self._heard += data
        before, _, self._heard = self._heard.partition(mark)
        return before.decode(errors="replace")
