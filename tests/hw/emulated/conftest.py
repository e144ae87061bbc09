"""The slow checks, `./dev hardware`. Debian roots and stock images are kept in HEDGEHOP_GUESTS between runs."""

import lzma
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from groundstation.fleet import Fleet
from hw.tools import write_tree
from onboard.cli import main
from tests.hw import images
from tests.hw.emulated.guest import SHELL_UNIT

KEPT = Path(os.environ.get("HEDGEHOP_GUESTS", Path.home() / ".cache/hedgehop-guests"))
STOCK_FILES = {f"{images.SYS_MODS}/imager_custom": "", "etc/fstab": images.FSTAB, "etc/machine-id": ""}


def debian(arch):
    root = KEPT / arch
    if not root.exists():
        shutil.rmtree(draft := KEPT / "draft", ignore_errors=True)
        KEPT.mkdir(parents=True, exist_ok=True)
        subprocess.run([Path(__file__).with_name("build-root"), arch, draft], check=True)
        draft.rename(root)
    write_tree(root, STOCK_FILES)
    return root


@pytest.fixture(scope="session")
def arm_root():
    return debian("arm64")


@pytest.fixture(scope="session")
def pc_image():
    """It lacks iw, which `flash` must therefore fetch."""
    path = KEPT / "amd64.img"
    if not path.exists():
        root = debian("amd64")
        for_tests = {
            "etc/systemd/system/shell.service": SHELL_UNIT,
            "etc/systemd/system/sysinit.target.d/shell.conf": "[Unit]\nWants=shell.service\n",
            "etc/modules-load.d/radios.conf": "mac80211_hwsim\n",
            "var/lib/NetworkManager/NetworkManager.state": "[main]\nWirelessEnabled=false\n",  # as pi-gen leaves it
        }
        write_tree(root, for_tests)
        packed = next(root.glob("boot/vmlinuz-*")).read_bytes()
        kernel = lzma.LZMADecompressor().decompress(packed[packed.index(b"\xfd7zXZ\0\0") :])  # slow to do emulated
        boot = {"kernel8.img": kernel, "initramfs8": next(root.glob("boot/initrd.img-*")).read_bytes()}
        images.make_image(path.with_suffix(".draft"), root, images.BOOKWORM | boot, 128, 640).rename(path)
    return path


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path / "fleet")
    fleet.init(4, "10.77.0.0/16")
    (fleet.folder / "radio.toml").write_text('country = "DE"\nchannel = 11\n')
    return fleet


@pytest.fixture
def flash(fleet, tmp_path):
    card = tmp_path / "card.img"

    def write(image, folder=None, *flags):
        where = [str(folder or fleet.drone(1)), f"--image={image}", f"--to={card}"]
        assert main(["flash", *where, "--board=pi4", *flags]) == 0
        return card

    yield write
    card.unlink(missing_ok=True)
