"""Debian packages that an image lacks, fetched from the image's own sources and unpacked beside it."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from hw import programs, tools
from hw.image import Image

_REMEDY = "run this once with a network on Debian or Ubuntu, or use an image that has the package"


def add_missing(image: Image, arch: str, wanted: list[str], layer: Path) -> None:
    """No package script runs; these programs work without."""
    missing = [p for p in wanted if not any(image.has(f"/usr/{folder}/{p}") for folder in ("bin", "sbin"))]
    if not missing:
        return
    packages, installed = [programs.package(program) for program in missing], image.read("/var/lib/dpkg/status")
    kept = tools.cache() / f"debs-{arch}-{hashlib.sha256(installed + repr(packages).encode()).hexdigest()[:12]}"
    if not kept.exists():
        print(f"fetching {', '.join(packages)} for this image; later runs need no network")
        with tempfile.TemporaryDirectory(dir=image.path.parent) as work:
            _unpack(_download(image, arch, packages, installed, Path(work)), Path(work, "files")).rename(kept)
    shutil.copytree(kept, layer / "usr", symlinks=True, dirs_exist_ok=True)


def _download(image: Image, arch: str, packages: list[str], installed: bytes, root: Path) -> list[Path]:
    image.copy_out("/etc/apt", root / "etc")
    image.copy_out("/usr/share/keyrings", root / "usr/share")
    for sources in (root / "etc/apt").glob("sources.list*/*"):
        if not sources.is_symlink():
            sources.write_text(sources.read_text().replace("/usr/share/keyrings", f"{root}/usr/share/keyrings"))
    for folder in ("var/lib/apt/lists/partial", "var/cache/apt/archives/partial"):
        (root / folder).mkdir(parents=True)
    (root / "status").write_bytes(installed)
    settings = (
        f"Dir={root}",
        f"Dir::State::status={root}/status",
        f"APT::Architecture={arch}",
        f"APT::Architectures={arch}",
    )
    apt = [f"-o{setting}" for setting in (*settings, "Acquire::Languages=none", "APT::Update::Error-Mode=any")]
    programs.run("apt-get", *apt, "update", remedy=_REMEDY)
    programs.run(
        "apt-get", *apt, "install", "-y", "--download-only", "--no-install-recommends", *packages, remedy=_REMEDY
    )
    return sorted(root.glob("var/cache/apt/archives/*.deb"))


def _unpack(debs: list[Path], root: Path) -> Path:
    """Gives /usr. On the card /bin, /lib and /sbin are links into it, which real folders would hide."""
    (root / "usr").mkdir(parents=True)
    for deb in debs:
        programs.run("dpkg-deb", "--extract", deb, root, remedy=_REMEDY)
    for name in ("bin", "lib", "sbin"):
        if (root / name).exists():
            shutil.copytree(root / name, root / "usr" / name, symlinks=True, dirs_exist_ok=True)
    return root / "usr"
