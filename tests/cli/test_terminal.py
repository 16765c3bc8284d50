import shlex
import subprocess
import sys

import pytest

import mvitedge
from mvitedge.cli.main import COMMANDS
from mvitedge.cli.terminal import print_table, say, suggest
from tests.helpers import AWKWARD_LABELS


def test_help_loads_no_heavy_library():
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    script += "from mvitedge.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert all(command in done.stdout for command in COMMANDS)
    assert not {"torch", "numpy", "onnx", "onnxruntime", "coremltools", "pydantic"} & set(done.stderr.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_json(cli, command):
    run = cli(command, "--help")
    assert run.status == 0
    assert "--json" in run.out


def test_every_public_name_exists():
    assert all(callable(getattr(mvitedge, name)) for name in mvitedge.__all__)


def test_users_text_is_neither_markup_nor_terminal_code_nor_shell_code(capsys):
    print_table(["label"], [[label] for label in [*AWKWARD_LABELS, "[/bold] :smile:"]])
    say("two\nlines \x1b[2J")
    suggest(["predict", AWKWARD_LABELS[1]])
    out = capsys.readouterr().out
    assert all(label in out for label in [*AWKWARD_LABELS, "[/bold] :smile:", r"two\nlines \x1b[2J"])
    assert shlex.split(out.splitlines()[-1]) == ["Next:", "mvitedge", "predict", AWKWARD_LABELS[1]]


def test_doctor_says_how_to_get_what_is_missing(cli, monkeypatch):
    monkeypatch.setenv("MVITEDGE_BROWSER", "no-such-browser")
    abilities = {ability["name"]: ability for ability in cli("doctor", "--json").json["abilities"]}
    assert abilities["export, learn"]["available"]
    assert not abilities["bench --target web"]["available"]
    assert "Install" in abilities["bench --target web"]["detail"]
