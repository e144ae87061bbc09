"""The package's script, on a folder that stands for the root. `./dev hardware` runs it under real systemd."""

import os
import subprocess
import tarfile

import pytest

from hw.tools import write_tree

# The agent counts as running unless its config says `broken`.
# Stopping it hangs up on the caller, as it does on a login through the mesh.
SYSTEMCTL = """[ "$1" != stop ] || kill -HUP $PPID
[ "$1" != is-active ] || ! grep -q broken "$DESTDIR/var/lib/hedgehop/config.toml"
"""
PROGRAMS = "chown iw journalctl modprobe networkctl sync systemd-sysusers userdel wpa_supplicant"


@pytest.fixture
def system(tmp_path):
    scripts = {f"bin/{name}": "" for name in PROGRAMS.split()} | {"bin/systemctl": SYSTEMCTL, "bin/dpkg": "echo arm64"}
    for name, text in (scripts | {"root/usr/bin/python3.10": ""}).items():
        write_tree(tmp_path, {name: f"#!/bin/sh\n{text}\n"})
        (tmp_path / name).chmod(0o755)
    return tmp_path / "root"


@pytest.fixture
def install(offline, hedgehop, fleet, system, tmp_path):
    hedgehop("install", fleet.drone(1), "--to", tmp_path / "p.tar")
    with tarfile.open(tmp_path / "p.tar") as package:
        assert {(entry.uid, entry.mode & 0o077) for entry in package if "/keys/" in entry.name} == {(0, 0)}
    subprocess.run(["tar", "xf", "p.tar"], cwd=tmp_path, check=True)
    unpacked = tmp_path / "hedgehop-drone-1"
    (unpacked / "bin/python").unlink()
    (unpacked / "bin/python").symlink_to(system / "usr/bin/python3.10")
    settings = (unpacked / "machine/config.toml").read_text()

    def run(*arguments, note="", script=unpacked / "install"):
        (unpacked / "machine/config.toml").write_text(f"{settings}# {note}\n")
        environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DESTDIR": system}
        environment |= {"HEDGEHOP_START_S": "0", "HEDGEHOP_STEADY_S": "0"}
        return subprocess.run([script, *arguments], env=environment, capture_output=True, text=True)

    return run


def test_install_upgrade_go_back_and_remove(install, system):
    def files():
        return {path for path in system.rglob("*") if path.is_symlink() or not path.is_dir()}

    before, current, folder = files(), system / "opt/hedgehop/current", system / "var/lib/hedgehop"
    assert install(note="first").returncode == 0
    first = current.resolve()
    assert "tomli" in (first / "lib/python3.10/site-packages/wanted.txt").read_text()
    write_tree(folder, {"state/model": "learned"})

    assert install(note="second").returncode == 0
    second = current.resolve()
    assert not first.exists()

    (folder / "keys/fleet.key").write_text("rekeyed by hand")
    assert "the one before it is back" in install(note="broken").stderr
    assert (folder / "keys/fleet.key").read_text() == "rekeyed by hand"
    assert list(current.parent.glob("release-*")) == [second] == [current.resolve()]
    assert "second" in (folder / "config.toml").read_text() and (folder / "state/model").read_text() == "learned"
    assert (system / "etc/systemd/system/hedgehop.service").exists()

    assert install("--remove", script=current / "install").returncode == 0
    assert files() == before


def test_a_package_for_another_system_changes_nothing(install, system, tmp_path):
    (tmp_path / "bin/dpkg").write_text("#!/bin/sh\necho armhf\n")
    assert "this package is for arm64" in install().stderr
    assert not (system / "opt").exists()
