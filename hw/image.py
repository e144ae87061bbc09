"""A working copy of a Raspberry Pi OS image, read and edited without mounting it, and so without root."""

import lzma
import re
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from hw import programs
from hw.copying import CHUNK, progress, write_sparsely
from hw.release import ELF_MACHINES, PYTHONS, Platform
from hw.target import SECTOR, label
from onboard.errors import UserError

MAX_BYTES = 64 << 30
LINUX, _FAT = 0x83, (0x06, 0x0B, 0x0C, 0x0E)
_TABLE_AT, _ENTRY = 446, struct.Struct("<4xB3xII")  # type, first sector, sectors
_COPY = "os.img"
_SYS_MODS = "/usr/lib/raspberrypi-sys-mods"
_STOCK = "use a stock 64-bit Raspberry Pi OS image, bookworm or later"

FirstBoot = Literal["firstrun", "cloud-init"]


class Partition(NamedTuple):
    kind: int
    start: int  # in bytes, like the size
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Image:
    def __init__(self, source: Path, work: Path) -> None:
        self.path, self._name, self._work = work / _COPY, source.name, work
        _unpack(source, self.path)
        self.boot, self.root = self._partitions()
        self._fat = ("-i", f"{_COPY}@@{self.boot.start}")

    def platform(self) -> Platform:
        link = re.search(
            r'Fast link dest: "(?:/usr/bin/)?python(3\.\d+)"', self._ext4("stat /usr/bin/python3").decode()
        )
        if not link:
            raise UserError(f"{self._name} has no /usr/bin/python3: {_STOCK}")
        machine = int.from_bytes(self.read(f"/usr/bin/python{link[1]}")[18:20], "little")
        if machine not in ELF_MACHINES:
            raise UserError(f"{self._name} is not a 64-bit system, and onnxruntime needs one: {_STOCK}")
        if link[1] not in PYTHONS:
            raise UserError(f"{self._name} has Python {link[1]}: use an image with {PYTHONS[0]} to {PYTHONS[-1]}")
        return Platform(ELF_MACHINES[machine], link[1])

    def first_boot(self) -> FirstBoot:
        """The release's name does not tell: trixie has come with both."""
        files = set(
            programs.run("mdir", *self._fat, "-b", "::", remedy=_STOCK, cwd=self._work).decode().lower().split()
        )
        inits = {word for word in self.read_boot("cmdline.txt").split() if word.startswith("init=")}
        if self.has(_SYS_MODS) and inits <= {f"init={_SYS_MODS}/firstboot"} and "::/rpi-preseed.toml" not in files:
            if "::/user-data" in files and self.has("/usr/bin/cloud-init"):
                return "cloud-init"
            if self.has(f"{_SYS_MODS}/imager_custom"):
                return "firstrun"
        raise UserError(f"{self._name} has a first-boot format other than firstrun.sh or cloud-init: {_STOCK}")

    def read_boot(self, name: str) -> str:
        return programs.run("mcopy", *self._fat, f"::{name}", "-", remedy=_STOCK, cwd=self._work).decode("latin-1")

    def write_boot(self, name: str, text: str) -> None:
        data = text.encode("latin-1")
        programs.run("mcopy", *self._fat, "-o", "-", f"::{name}", remedy=_STOCK, cwd=self._work, stdin=data)

    def has(self, path: str) -> bool:
        return self._ext4(f"stat {path}").startswith(b"Inode:")

    def read(self, path: str) -> bytes:
        """Empty if there is no such file."""
        return self._ext4(f"cat {path}")

    def copy_out(self, path: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._ext4(f"rdump {path} {folder.relative_to(self._work)}")

    def add_program(self, path: str, code: bytes) -> None:
        (self._work / "program").write_bytes(code)
        (self._work / "program").chmod(0o755)
        folder, name = path.rsplit("/", 1)
        script = f"cd {folder}\nwrite program {name}\n".encode()
        programs.run("debugfs", "-w", "-f", "-", self._root, remedy=_STOCK, cwd=self._work, stdin=script)
        if self.read(path) != code:  # debugfs reports success whatever happens
            raise UserError(f"cannot add {path} to {self._name}: {_STOCK}, and e2fsprogs 1.47 or later")

    def add_partitions(self, *added: Partition) -> None:
        with self.path.open("r+b") as file:
            file.seek(_TABLE_AT + 2 * _ENTRY.size)
            file.write(b"".join(_ENTRY.pack(p.kind, p.start // SECTOR, p.size // SECTOR) for p in added))

    def label(self, name: str) -> None:
        with self.path.open("r+b") as file:
            file.write(label(name))

    @property
    def _root(self) -> str:
        return f"{_COPY}?offset={self.root.start}"

    def _ext4(self, request: str) -> bytes:
        return programs.run("debugfs", "-c", "-R", request, self._root, remedy=_STOCK, cwd=self._work)

    def _partitions(self) -> tuple[Partition, Partition]:
        with self.path.open("rb") as file:
            sector = file.read(SECTOR)
        if sector[SECTOR - 2 :] != b"\x55\xaa":
            raise UserError(f"{self._name} is not a disk image: name an .img or .img.xz file")
        entries = _ENTRY.iter_unpack(sector[_TABLE_AT:-2])
        boot, root, *others = (Partition(kind, start * SECTOR, size * SECTOR) for kind, start, size in entries)
        if boot.kind not in _FAT or root.kind != LINUX or any(other.kind for other in others):
            raise UserError(f"{self._name} does not hold just a boot and a root partition: {_STOCK}")
        if not 0 < boot.start < boot.end <= root.start < root.end:
            raise UserError(f"{self._name} has a damaged partition table: download it again")
        if root.end > self.path.stat().st_size:
            raise UserError(f"{self._name} is cut short: download it again")
        return boot, root


def _unpack(source: Path, copy: Path) -> None:
    with source.open("rb") as raw, copy.open("wb") as out, progress("unpacking", source.stat().st_size) as bar:
        stream = lzma.open(raw) if source.suffix.lower() == ".xz" else raw  # noqa: SIM115
        try:
            while chunk := stream.read(CHUNK):
                write_sparsely(out, chunk)
                bar.update(raw.tell() - bar.n)
                if max(out.tell(), source.stat().st_size) > MAX_BYTES:
                    raise UserError(f"{source} is larger than {MAX_BYTES >> 30} GiB: {_STOCK}")
        except (lzma.LZMAError, EOFError) as error:
            raise UserError(f"{source} is damaged ({error}): download it again") from error
        out.truncate()
