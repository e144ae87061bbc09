"""`hedgehop install`: an offline package for a Debian or Ubuntu system that holds other software."""

import argparse
import shutil
import tarfile
from pathlib import Path

from hw import programs, release, tools
from hw.machine import Machine
from onboard.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="a drone's or the station's folder")
    add("--to", type=Path, metavar="FILE", help="the package to write (default: hedgehop-drone-N.tar)")
    add("--python", choices=release.PYTHONS, default="3.10", help="that system's (default: 3.10, as in JetPack 6)")
    add("--arch", choices=release.ARCHES, default="arm64", help="that system's (default: arm64)")
    add("--learner", action="store_true", help="add torch and turn on the learner")


def run(args: argparse.Namespace) -> None:
    with tools.building() as work:
        machine = Machine(args.folder, args.learner)
        name = f"hedgehop-{machine.name}"
        path = args.to or Path(f"{name}.tar")
        if path.suffix != ".tar" or not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise UserError(f"{path} cannot be the package: name a .tar file in a folder that exists")
        _lay_out(work / name, machine, release.Platform(args.arch, args.python))
        with tools.drafting(path) as draft, tarfile.open(draft, "w") as package:
            package.add(work / name, name, filter=_owned_by_root)
    print(f"radio: {machine.radio.summary()}")
    print(f"{path} holds {machine.name}'s keys. On that machine: tar xf {path.name} && sudo {name}/install")


def _lay_out(folder: Path, machine: Machine, platform: release.Platform) -> None:
    release.build(folder, platform, machine.extras)
    machine.write(folder / "machine")
    tools.write_tree(folder / "system", release.system_files(machine.command, machine.interface))
    wanted = ["ip", *(["iw", "wpa_supplicant"] if machine.radio.mode != "ethernet" else [])]
    packages = [f"{p}:{programs.package(p)}" for p in wanted + ["mosquitto"] * machine.is_station]
    needs = f"arch={platform.arch}\npython={platform.python}\nprograms='{' '.join(packages)}'\n"
    tools.write_tree(folder, {"needs": f"{needs}enabled='{' '.join(release.ENABLED)}'\n"})
    Path(shutil.copy(release.SYSTEM / "install", folder)).chmod(0o755)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    entry.mode &= ~0o022
    return entry
