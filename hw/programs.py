"""Running the system's own programs."""

import os
import shutil
import subprocess
from pathlib import Path

from onboard.errors import UserError

_PACKAGES = {
    "apt-get": "apt",
    "debugfs": "e2fsprogs",
    "dpkg-deb": "dpkg",
    "ip": "iproute2",
    "lsblk": "util-linux",
    "mcopy": "mtools",
    "mdir": "mtools",
    "mke2fs": "e2fsprogs",
    "mksquashfs": "squashfs-tools",
    "wpa_supplicant": "wpasupplicant",
}


def package(program: str) -> str:
    """The Debian package that holds it."""
    return _PACKAGES.get(program, program)


def find(program: str) -> str:
    path = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if path is None:
        raise UserError(f"{program} is not installed: apt install {package(program)}")
    return path


def run(program: str, *arguments: object, remedy: str, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """The program's output. If it fails, the error quotes its last words and adds `remedy`."""
    command = [find(program), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=os.environ | {"LC_ALL": "C"})
    if done.returncode:
        words = " ".join((done.stderr or done.stdout).decode(errors="replace").split())[-300:]
        raise UserError(f"{Path(program).name} failed ({words}): {remedy}")
    return done.stdout
