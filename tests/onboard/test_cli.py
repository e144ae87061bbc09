import json
import subprocess
import sys

import pytest

from onboard import cli
from onboard.output import report


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("argv", [["--help"], ["status", "."], ["node", "--help"]])
def test_quick_commands_import_nothing_heavy(argv):
    loaded = python(
        f"import atexit, sys, onboard.cli; atexit.register(lambda: print(*sys.modules)); onboard.cli.main({argv})"
    ).stdout.split()
    assert "argparse" in loaded
    assert not {"numpy", "torch", "onnxruntime", "cryptography", "pymavlink", "paho"} & set(loaded)


def test_a_missing_extra_is_named():
    done = python("import sys, onboard.cli; sys.modules['sitl'] = None; sys.exit(onboard.cli.main(['sim']))")
    assert done.returncode == 1
    assert done.stderr.endswith("pip install 'hedgehop[sitl]'\n")
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(("command", "named"), [("status", "no agent is running"), ("node", "fleet init")])
def test_a_wrong_folder_gives_one_line(tmp_path, capsys, command, named):
    assert cli.main([command, str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line


def test_a_path_that_cannot_be_looked_into_gives_one_line(tmp_path, capsys):
    assert cli.main(["node", str(tmp_path / ("x" * 300))]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "File name too long" in line


@pytest.mark.parametrize("argv", [["fly"], ["status"], ["node", ".", "--signal-port", "x"]])
def test_wrong_arguments_give_one_line(capsys, argv):
    with pytest.raises(SystemExit, match="2"):
        cli.main(argv)
    (line,) = capsys.readouterr().err.splitlines()
    assert "--help" in line


def test_a_report_is_tables_or_one_json_object(capsys):
    data = {"node": 1, "routes": [{"to": 20, "quality": 0.98765}, {"to": 3}], "peers": [], "mqtt": {"up": True}}
    report(data, as_json=True)
    assert json.loads(capsys.readouterr().out) == data
    report(data, as_json=False)
    assert capsys.readouterr().out.splitlines() == [
        *("node   1", "peers  -", ""),
        *("routes", "  to  quality", "  20  0.9877", "  3   -", ""),
        *("mqtt", "  up  yes"),
    ]


@pytest.mark.parametrize("flags", [["--out", __file__], ["--seed", "-1"], ["--jobs", "-1"]])
def test_a_bad_training_flag_is_refused_before_the_training(flags, capsys):
    assert cli.main(["train", "qls", *flags]) == 1
    assert flags[0] in capsys.readouterr().err
