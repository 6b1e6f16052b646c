import re
import signal
import socket
import subprocess

import onnxruntime
import pytest
from playwright.sync_api import expect

from irisrcnn.demo.serving import open_listener
from irisrcnn.demo.views import encode_jpeg
from tests.demo.actions import start_camera, upload_files
from tests.helpers import run_cli, start_cli


@pytest.mark.parametrize("exit_signal", [signal.SIGINT, signal.SIGKILL])
def test_nothing_reaches_the_disk_behind_a_proxy_or_however_it_ends(
    exit_signal, open_page, tmp_path, eye
):
    video_path, home = tmp_path / "long.mjpeg", tmp_path / "home"
    video_path.write_bytes(encode_jpeg(eye.image[::2, ::2]) * 3000)
    home.mkdir()
    # Bound but not listening, so that it refuses.
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        env = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(home))
        env |= {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with start_cli("demo", "--no-browser", env=env, cwd=home, **pipes) as server:
            try:
                page = open_page(re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0])
                upload_files(page, video_path)
                expect(page.locator("#gallery")).to_contain_text(re.compile(r"[1-9]\d* of 3000"))
                start_camera(page)
                expect(page.locator("#live .eye")).to_be_visible()
                assert not list(home.iterdir())
                server.send_signal(exit_signal)
                assert server.communicate(timeout=60) == ("", "")
            finally:
                server.kill()
    assert server.returncode == (0 if exit_signal == signal.SIGINT else -exit_signal)
    assert not list(home.iterdir())
    expect(page.locator("#live .error")).to_contain_text("Start `irisrcnn demo` again")
    expect(page.get_by_role("alert")).to_contain_text("The demo does not answer")


def test_a_busy_port_is_skipped_or_named():
    with open_listener(None) as first, open_listener(None) as second:
        (host, port), other_port = first.getsockname(), second.getsockname()[1]
        assert host == "127.0.0.1" and port != other_port
        output = run_cli("demo", "--port", port, ok=False).output
    assert f"port {port}: address already in use; leave --port out" in output


def test_cuda_without_a_gpu_says_what_to_do(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    output = run_cli("demo", "--device", "cuda", ok=False).output
    assert "choose the device auto or cpu" in output and "uninstall" not in output
    assert "no such model" in run_cli("demo", "--device", "cuda", "--model", "nil", ok=False).output
