"""The station's card and a learner's, whose child processes must run inside the sandbox too."""

import json

from tests.hw import images
from tests.hw.emulated.check_mesh import add_drone, send, start
from tests.hw.emulated.guest import Guest

STATUS = "hedgehop status /var/lib/hedgehop --json"


def test_a_station_card_serves_a_drone_and_its_console_with_no_clock(pc_image, flash, fleet, tmp_path):
    (login := tmp_path / "login").mkdir()
    images.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", login / "key")
    with Guest(flash(pc_image, fleet.station, f"--ssh-key={login}/key.pub"), radios=2, clock="1970-01-02") as guest:
        guest.wait_for_agent()
        send(guest, login)
        ssh = "ssh -i /run/login/key -o BatchMode=yes -o StrictHostKeyChecking=no -o LogLevel=error root@127.0.0.1"
        guest.run(f"{ssh} 'echo FLAGS=--position=47.39,8.54,490 >/data/flags; systemctl restart hedgehop'")
        add_drone(guest, fleet, 2)
        start(guest, 2)
        guest.wait_for("""hedgehop status /run/2 --json | grep -q '"connected": *true'""", pause_s=5)

        guest.wait_for("[ -s /var/lib/hedgehop/state/console/address ]")
        address = guest.run(f"{ssh} cat /var/lib/hedgehop/state/console/address")
        fetch = f"import urllib.request as u; print(u.build_opener(u.HTTPCookieProcessor).open('{address}').read())"
        assert "Hedgehop" in guest.run(f'python3 -c "{fetch}"')
        guest.wait_for(f"""{STATUS} | grep -q '"received": *[1-9]'""", pause_s=5)
        status = guest.status()
        print(json.dumps({key: status[key] for key in ("services", "station_position")}), guest.run("date; free -m"))
        assert [child["failures"] for child in status["services"] if child["pid"]] == [0, 0, 0]
        assert status["ground"]["mqtt"]["connected"] and status["station_position"]


def test_a_learner_card_loads_torch_and_outlives_its_learner(pc_image, flash, fleet):
    with Guest(flash(pc_image, fleet.drone(1), "--learner")) as guest:
        guest.wait_for_agent()
        guest.wait_for("[ -d /var/lib/hedgehop/state/learner ]", 300)  # made once torch has loaded
        learner = guest.status()["learner"]
        assert learner["failures"] == 0
        guest.run("echo f >/proc/sysrq-trigger; sleep 5")  # as when memory runs out
        assert guest.wait_for_agent()["learner"]["failures"] == 1
        assert guest.run("systemctl show --value -p NRestarts hedgehop") == "0"
