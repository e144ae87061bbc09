"""Hedgehop for another machine: a virtual environment with that machine's wheels, and the files that start it."""

import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from hw import programs, tools
from onboard.cli import ENTRY_POINTS

HOME = "opt/hedgehop/current"
SYSTEM = Path(__file__).parent / "system"
PYTHONS = ("3.10", "3.11", "3.12", "3.13")
ARCHES = {"arm64": "aarch64", "amd64": "x86_64"}
ELF_MACHINES = {183: "arm64", 62: "amd64"}
PACKAGES = ("onboard", "training", "groundstation", "hw")
GLIBC = "manylinux_2_31"  # Ubuntu 20.04's, under JetPack 5
CPU_TORCH = "torch<2.10"  # later arm64 wheels bring gigabytes of CUDA
ENABLED = ("hedgehop.service", "hedgehop-doctor.timer")

LAUNCHER = f"""\
#!/{HOME}/bin/python
import sys

from onboard.cli import main

sys.exit(main())
"""


class Platform(NamedTuple):
    arch: str
    python: str


def requirements(extras: set[str], platform: Platform) -> list[str]:
    """Ours, with extras that name other extras followed."""
    wanted = set()
    for requirement in map(Requirement, metadata.requires("hedgehop") or ()):
        marker, requirement.marker = requirement.marker, None
        if marker and not any(marker.evaluate({"python_version": platform.python, "extra": e}) for e in ("", *extras)):
            continue
        if requirement.name != "hedgehop":
            wanted.add(str(requirement))
        elif not requirement.extras <= extras:
            return requirements(extras | requirement.extras, platform)
    if platform.arch == "arm64" and any(name.startswith("torch") for name in wanted):
        wanted.add(CPU_TORCH)
    return sorted(wanted)


def dependencies(platform: Platform, extras: set[str]) -> Path:
    """The unpacked wheels. They are fetched once and kept, so a whole fleet gets the same versions."""
    from uv import find_uv_bin  # unlike pip, it reads the wheels' markers for the other machine

    wanted = requirements(extras, platform)
    key = hashlib.sha256(" ".join(wanted).encode()).hexdigest()[:12]
    folder = tools.cache() / f"wheels-{platform.arch}-{platform.python}-{key}"
    if not folder.exists():
        print(f"fetching wheels for {platform.arch} and Python {platform.python}; later runs need no network")
        with tempfile.TemporaryDirectory(dir=tools.cache()) as work:
            target = ("--python-version", platform.python, "--python-platform", f"{ARCHES[platform.arch]}-{GLIBC}")
            options = ("--quiet", "--no-cache", "--no-python-downloads", "--only-binary=:all:", f"--target={work}/lib")
            remedy = "run this once with a network, or name a folder of wheels in UV_FIND_LINKS"
            programs.run(
                find_uv_bin(), "pip", "install", f"--python={sys.executable}", *target, *options, *wanted, remedy=remedy
            )
            Path(work, "lib").rename(folder)
    return folder


def build(folder: Path, platform: Platform, extras: set[str]) -> None:
    """Our own code is copied from this installation, so both machines run the same release."""
    library = folder / f"lib/python{platform.python}/site-packages"
    shutil.copytree(dependencies(platform, extras), library, copy_function=os.link)
    for name in PACKAGES:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        shutil.copytree(Path(spec.origin).parent, library / name, ignore=shutil.ignore_patterns("__pycache__"))
    ours = metadata.distribution("hedgehop")
    commands = [
        f"{e.name} = {e.value}\n" for e in ours.entry_points if e.module.split(".")[0] in PACKAGES and not e.attr
    ]
    described = {
        "METADATA": ours.read_text("METADATA") or "",
        "entry_points.txt": f"[{ENTRY_POINTS}]\n{''.join(commands)}",
    }
    tools.write_tree(library / f"hedgehop-{ours.version}.dist-info", described)
    tools.write_tree(
        folder, {"pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n", "bin/hedgehop": LAUNCHER}
    )
    (folder / "bin/hedgehop").chmod(0o755)
    tools.link_tree(folder, {"bin/python": f"/usr/bin/python{platform.python}"})


def system_files(command: str, interface: str) -> dict[str, str]:
    """What goes under /etc, for a machine that runs `hedgehop COMMAND` on this interface."""
    sandbox = (SYSTEM / "sandbox.conf").read_text()
    files = {
        "etc/sysusers.d/hedgehop.conf": 'u hedgehop - "Hedgehop" /var/lib/hedgehop\n',
        "etc/modules-load.d/hedgehop.conf": "tun\nnf_tables\ncdc_acm\nusbserial\n",
        "etc/NetworkManager/conf.d/hedgehop.conf": f"[keyfile]\nunmanaged-devices+=interface-name:{interface}\n",
        "etc/systemd/network/00-hedgehop.network": f"[Match]\nName={interface}\n\n[Link]\nUnmanaged=yes\n",
    }
    for unit in sorted(SYSTEM.glob("hedgehop*.*")):
        files[f"etc/systemd/system/{unit.name}"] = unit.read_text().replace("@COMMAND@", command)
        if unit.suffix == ".service":
            files[f"etc/systemd/system/{unit.name}.d/sandbox.conf"] = sandbox
    return files
