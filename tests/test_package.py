import os
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers import compute_f1, load_image, save_image

ROOT = Path(__file__).parent.parent
WHEEL = os.environ.get("IRISRCNN_WHEEL")
WITHOUT_TORCH_OR_NETWORK = """
import socket, sys
sys.modules.update(dict.fromkeys(["torch", "detectron2", "uvicorn", "timm", "onnx", "yaml"]))
socket.socket.connect = None
import irisrcnn.cli
irisrcnn.cli.main()
"""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("built", "option", "flags"),
    [("", "CUDA=1", ["--cuda"]), ("-cuda", "CUDA=0", []), ("-cuda", "", None), ("", "", None)],
)
def test_make_env_rebuilds_only_for_the_other_kind(tmp_path, built, option, flags):
    (tmp_path / f".ready{built}").touch()
    command = ["make", "--dry-run", "env", f"ENV={tmp_path}", *option.split()]
    environment = {"PATH": os.environ["PATH"]}
    lines = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
    arguments = [line.split(str(tmp_path))[1].split() for line in lines if "create_env.py" in line]
    assert arguments == ([] if flags is None else [flags])


@pytest.mark.skipif(not WHEEL, reason="needs the wheel that `make test-wheel` builds")
def test_the_tests_run_on_a_complete_small_wheel():
    assert Path(find_spec("irisrcnn").origin).is_relative_to(sys.prefix) and not find_spec("torch")
    assert Path(WHEEL).stat().st_size < 20e6
    with zipfile.ZipFile(WHEEL) as archive:
        packaged = set(archive.namelist())
    sources = [*ROOT.glob("irisrcnn/**/*.*"), *ROOT.glob("configs/**/*.yaml")]
    expected = {
        "irisrcnn/" + path.relative_to(ROOT).as_posix().removeprefix("irisrcnn/")
        for path in sources
        if path.suffix != ".pyc"
    }
    assert expected - packaged == set()


def test_the_light_package_segments_offline_without_torch(tmp_path, eye):
    home = tmp_path / "home"

    def run_offline(*arguments):
        command = [sys.executable, "-c", WITHOUT_TORCH_OR_NETWORK, *arguments]
        env = {"HOME": home, "TMPDIR": home, "PATH": os.environ["PATH"]}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    home.mkdir()
    process = run_offline("segment", save_image(tmp_path / "eye.png", eye.image), "-o", "out")
    assert (process.returncode, process.stderr) == (0, "")
    assert compute_f1(load_image(tmp_path / "out/masks/eye.png"), eye.mask) > 96
    # ONNX Runtime's telemetry would leave a device id here.
    assert not list(home.iterdir())
    assert "retune" in run_offline("--help").stdout
    for command in (["train"], ["export", "run"], ["retune", "set", "-o", "m.onnx"]):
        (line,) = run_offline(*command).stderr.splitlines()
        assert "detectron2" in line and "make env" in line
    assert "[demo]" in run_offline("demo").stderr
