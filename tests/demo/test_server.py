"""The server, without a browser."""

import json
import re
from http.client import HTTPConnection
from pathlib import PurePosixPath, PureWindowsPath

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from irisrcnn import IrisError
from irisrcnn.core.images import read_image
from irisrcnn.core.video import read_frames
from irisrcnn.demo import jobs
from irisrcnn.demo.app import SCORES_PATH
from irisrcnn.demo.archive import make_unique_stems
from irisrcnn.demo.files import FileStore, InputFile
from irisrcnn.demo.models import load_model
from irisrcnn.demo.uploads import Upload
from irisrcnn.demo.views import encode_jpeg, trace_mask_path
from irisrcnn.demo.workspace import Workspace
from irisrcnn.encoding.encoders import load_encoder
from tests.helpers import wait_until

ANN, BOB = {"Cookie": "irisrcnn=ann"}, {"Cookie": "irisrcnn=bob"}
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def send_request(url, path, headers=ANN, method="GET", body=None):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        is_json = response.getheader("Content-Type") == "application/json"
        return response, json.load(response) if is_json else None
    finally:
        connection.close()


def send_command(url, command, **parameters):
    return send_request(url, f"/commands/{command}", ANN, "POST", json.dumps(parameters))[1]


def add_file(url, file_id, size):
    description = {"id": file_id, "name": f"{file_id}.png", "size": size}
    return send_command(url, "add_files", descriptions=[description], tab_id="tab")


def run_video(content, max_extra_bytes=10**9):
    file = InputFile("id", "clip.mjpeg", len(content), jobs.Job(load_model("compact", "auto")))
    store = FileStore()
    store.files.add(file)
    store.limits.max_total_bytes = len(content) + max_extra_bytes
    file.job.run_upload(Upload(file.name, content), store.check_capacity)
    return file.job


def test_only_the_page_in_the_same_browser_gets_a_result(url, demo, image_path):
    add_file(url, "a", image_path.stat().st_size)
    send_request(url, "/files/a", ANN, "PUT", image_path.read_bytes())
    (file,) = demo.store.files
    wait_until(lambda: file.state == "done")
    path = f"/jobs/{file.job.id}/frames/0"
    response, view = send_request(url, path, ANN | {"Origin": url, "Sec-Fetch-Site": "same-origin"})
    assert len(view["eyes"]) == 1 and response.getheader("Cache-Control") == "no-store"
    for socket_path in ("/state", "/webcam"):
        assert send_request(url, socket_path, WEBSOCKET | {"Origin": url})[0].status == 101
    for foreign in (
        {"Host": "other.test"},
        {"Host": "127.0.0.1.other.test", "Origin": "http://127.0.0.1.other.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ):
        assert send_request(url, path, ANN | foreign)[0].status == 403
        assert send_request(url, "/commands/add_example", ANN | foreign, "POST")[0].status == 403
        for socket_path in ("/state", "/webcam"):
            assert send_request(url, socket_path, WEBSOCKET | foreign)[0].status == 403
    assert send_request(url, "/", foreign)[0].status == 200
    assert send_request(url, path, BOB)[0].status == 404
    assert "not offered" in send_command(url, "set_model", name="x.onnx", device="cpu")["error"]
    assert "unknown command" in send_command(url, "close_tab", tab_id="tab")["error"]


def test_limits_refuse_before_the_upload_and_lose_nothing(url, demo):
    demo.store.limits.max_file_count = 1
    assert add_file(url, "huge", 2 * 10**9 + 1)["result"] == []
    (file,) = demo.store.files
    assert "larger than 2 GB" in file.message
    assert "holds 1 at most" in add_file(url, "a", 10)["error"] and demo.store.files == {file}
    send_command(url, "remove_files", file_ids=["huge"])
    assert add_file(url, "a", 10)["result"] == ["a"]
    oversized = ANN | {"Content-Length": "11"}
    assert "11, not 10" in send_request(url, "/files/a", oversized, "PUT")[1]["error"]


FILE_IDS = st.lists(st.sampled_from("abcd"), unique=True)
COMMANDS = st.one_of(
    st.tuples(
        st.just("add_files"),
        FILE_IDS.map(lambda ids: [{"id": id, "name": id, "size": 1} for id in ids]),
        st.just("tab"),
        st.sampled_from([(), (1,), (0, 1)]),
    ),
    st.tuples(st.sampled_from(["stop_files", "resume_files", "remove_files"]), FILE_IDS),
    st.tuples(st.sampled_from(["restore_removed", "discard_removed"])),
    st.tuples(st.just("fail_upload"), st.sampled_from("abcd")),
    st.tuples(st.just("set_slot"), st.integers(0, 1), st.sampled_from("abcd")),
)


@given(st.lists(COMMANDS, min_size=5, max_size=20))
def test_repeating_a_command_changes_nothing(commands):
    store = FileStore()
    workspace = Workspace(store, load_model("compact", "auto"))
    for name, *arguments in commands:
        snapshots = []
        for _ in range(2):
            getattr(workspace, name)(*arguments)
            summaries = [file.build_summary() for file in workspace.list_files()]
            snapshots.append((workspace.build_state(), summaries))
        assert snapshots[0] == snapshots[1]
        assert store.files == set(workspace.files_by_id.values())


def test_a_video_that_fills_the_memory_stops_and_keeps_evenly_spaced_views(eye, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_VIEWS", 5)
    job = run_video(encode_jpeg(eye.image[::3, ::3]) * 100, max_extra_bytes=100)
    assert (job.state, job.processed_frame_count) == ("error", 32)
    assert "GB at most" in job.message and "*.pupil.csv" in job.outputs
    frames = [json.loads(job.get_view(number))["frame"] for number in (0, 7, 8, 23, 99)]
    assert frames == [0, 0, 8, 16, 24]


def test_a_damaged_video_keeps_its_good_frames(eye):
    job = run_video((encode_jpeg(eye.image[::3, ::3]) * 2)[:-200])
    assert (job.state, job.processed_frame_count) == ("error", 1)
    assert job.message.startswith("clip.mjpeg: ") and json.loads(job.trace_view)["eyes"]
    job = run_video(b"no video")
    assert (job.state, job.processed_frame_count) == ("error", 0) and "clip.mjpeg: " in job.message


def test_an_upload_reads_like_its_file_and_never_by_its_name(
    tmp_path, image_path, video_path, monkeypatch
):
    pixels = read_image(image_path)
    deep_path, stack_path = tmp_path / "deep.png", tmp_path / "stack.tif"
    cv2.imwrite(deep_path, pixels.astype(np.uint16) * 4)
    pages = [Image.fromarray(pixels + offset) for offset in range(3)]
    pages[0].save(stack_path, save_all=True, append_images=pages[1:])
    monkeypatch.chdir(tmp_path)
    for path, frame_count in ((image_path, 1), (deep_path, 1), (stack_path, 3), (video_path, 12)):
        upload = Upload("eye.png", path.read_bytes())
        assert (upload.is_video, upload.count_frames()) == (frame_count > 1, frame_count)
        if frame_count == 1:
            assert np.array_equal(upload.read_image(), read_image(path))
        for frame, expected in zip(upload.read_frames(), read_frames(path), strict=True):
            assert frame.time == expected.time and np.array_equal(frame.image, expected.image)
    with pytest.raises(IrisError, match="not a readable image"):
        Upload("eye.png", b"").read_image()


@given(st.lists(st.text("aA./\\:~2 *é\0眼", max_size=6) | st.just("眼" * 200), max_size=8))
def test_stems_are_distinct_single_names(names):
    stems = make_unique_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    for stem in stems:
        assert PurePosixPath(stem).parts == PureWindowsPath(stem).parts == (stem,)
        assert not stem.startswith(".") and len(stem.encode()) < 220


@pytest.mark.parametrize("radius", [5, 40, 400])
def test_a_path_keeps_the_area_and_position_of_its_mask(radius):
    distances = np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1])
    mask = (distances < radius + 0.5) & (distances > radius / 2)
    rings = re.findall("M(.*?)Z", trace_mask_path(mask, (100, 20)))
    polygons = (np.array(ring.split(), np.float32).reshape(-1, 2) for ring in rings)
    hole, disc = sorted(map(cv2.moments, polygons), key=lambda moments: moments["m00"])
    assert disc["m00"] - hole["m00"] == pytest.approx(mask.sum(), rel=0.03)
    center = np.array([disc["m10"], disc["m01"]]) / disc["m00"]
    assert center == pytest.approx((100 + radius, 20 + radius), abs=0.02 + radius / 400)


def test_the_scores_belong_to_the_bundled_encoder():
    """If not, run `python -m benchmarks demo-scores`."""
    assert json.loads(SCORES_PATH.read_text())["encoder"] == load_encoder(None).info.scale.encoder
