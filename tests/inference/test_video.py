import pickle

import cv2
import numpy as np
import pytest

from irisrcnn import IrisError, Segmenter
from irisrcnn.core.video import Frame
from irisrcnn.inference import search
from irisrcnn.inference.video import segment_frames
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import compute_f1, make_portrait, save_image


def segment_clip(segmenter, images, workers=1, batch_size=None):
    frames = (Frame(number, number / 30, image) for number, image in enumerate(images))
    return list(segment_frames(segmenter.network, frames, workers, batch_size))


def close_right_eye(image, centers):
    """Cover the whole eye with skin, so that none of its dark corners resembles an iris."""
    lid = np.zeros(image.shape[:2], np.uint8)
    cv2.ellipse(lid, centers[0].astype(int), (44, 24), 0, 0, 360, 255, -1)
    return cv2.inpaint(image, lid, 3, cv2.INPAINT_TELEA)


def list_boxes(result):
    return [(iris.id, iris.box) for iris in result.irises]


@pytest.fixture
def searches(monkeypatch):
    calls, original = [], search.Search.search_small_irises
    monkeypatch.setattr(
        search.Search, "search_small_irises", lambda *args: calls.append(1) or original(*args)
    )
    return calls


@pytest.fixture(scope="module")
def face():
    return make_portrait(0.04, (640, 360))


def test_a_closed_eye_is_not_searched_for_in_every_frame(segmenter, eye, searches):
    closed = render_eye(11, closed=True).image
    results = segment_clip(segmenter, [eye.image] * 3 + [closed] * 20 + [eye.image])
    assert [len(result.irises) for result in results] == [1] * 3 + [0] * 20 + [1]
    assert len(searches) == 1
    assert np.array_equal(results[-1].mask, segmenter.segment(eye.image).mask)


def test_a_moving_face_is_followed_with_its_sides(segmenter, face, searches):
    image, centers = face
    results = segment_clip(segmenter, [np.roll(image, 4 * step, axis=1) for step in range(20)])
    assert len(searches) == 2
    for step, result in enumerate(results):
        irises = sorted(result.irises, key=lambda iris: iris.id)
        assert [(iris.id, iris.side) for iris in irises] == [(0, "right"), (1, "left")]
        assert np.abs([iris.box_center for iris in irises] - centers - (4 * step, 0)).max() < 8


def test_a_steady_face_reuses_its_detections_until_an_eye_closes(segmenter, face, monkeypatch):
    stages, run_batch = [], segmenter.network.run_batch

    def record_call(inputs, stage):
        stages.append(stage)
        return run_batch(inputs, stage)

    monkeypatch.setattr(segmenter.network, "run_batch", record_call)
    images = [np.roll(face[0], step, axis=1) for step in range(8)] + [close_right_eye(*face)]
    frames = (Frame(number, number / 30, image) for number, image in enumerate(images))
    results = segment_frames(segmenter.network, frames)
    first = next(results)
    stages.clear()
    steady = [next(results) for _ in range(7)]
    assert stages.count("eye") < 7 and "frame" not in stages
    assert compute_f1(steady[-1].mask, np.roll(first.mask, 7, axis=1)) > 95
    assert [iris.side for iris in next(results).irises] == ["left"]


@pytest.mark.parametrize("jump", [12, 22, 60])
def test_a_sudden_move_leaves_the_irises_whole(segmenter, face, jump):
    still, moved = segment_clip(segmenter, [face[0]] * 2 + [np.roll(face[0], jump, axis=0)])[1:]
    heights = [{iris.id: len(iris.patch) for iris in result.irises} for result in (still, moved)]
    assert len(heights[0]) == 2 and heights[1] == pytest.approx(heights[0], abs=3)


def test_only_a_face_gives_a_side(segmenter, face, eye):
    irises = sorted(segmenter.segment(face[0]).irises, key=lambda iris: iris.box_center)
    assert [iris.side for iris in irises] == ["right", "left"]
    assert segmenter.segment(eye.image).irises[0].side is None


def test_a_new_face_is_found_within_half_a_second(segmenter, face):
    results = segment_clip(segmenter, [np.zeros_like(face[0])] + [face[0]] * 16)
    assert len(results[-1].irises) == 2


def test_a_face_that_starts_in_a_wink_gets_its_eye_at_once(segmenter, face):
    image, wink = face[0], close_right_eye(*face)
    results = segment_clip(segmenter, [wink, wink, image])
    sides = [{iris.id: iris.side for iris in result.irises} for result in results]
    assert sides == [{1: "left"}, {1: "left"}, {0: "right", 1: "left"}]


def test_workers_change_no_result(segmenter, face):
    eye = render_eye(11, (640, 360)).image
    images = [eye, face[0], face[0], eye, eye] + [face[0]] * 18 + [eye] * 2
    expected = segment_clip(segmenter, images)
    results = segment_clip(segmenter, images, workers=3, batch_size=4)
    assert list(map(list_boxes, results)) == list(map(list_boxes, expected))


def test_no_frame_is_read_ahead_by_default(segmenter, eye):
    frames = (Frame(number, number / 30, eye.image, True) for number in range(3))
    assert next(segment_frames(segmenter.network, frames)).is_time_nominal
    assert next(frames).number == 1


def test_a_decoding_error_follows_the_results_of_all_earlier_frames(segmenter, eye):
    def read_frames():
        yield from (Frame(number, number / 30, eye.image) for number in range(3))
        raise IrisError("frame 3 is damaged")

    results = segment_frames(segmenter.network, read_frames(), workers=2, batch_size=2)
    assert [next(results).frame for _ in range(3)] == [0, 1, 2]
    with pytest.raises(IrisError, match="frame 3"):
        next(results)


@pytest.mark.parametrize("model", [None, "fcn"])
def test_a_directory_is_a_video_in_the_order_of_its_numbers(tmp_path, eye, model):
    for number in (9, 10, 100):
        save_image(tmp_path / f"frame{number}.png", np.roll(eye.image, number // 3, axis=1))
    segmenter = pickle.loads(pickle.dumps(Segmenter(model, threads=1)))
    results = list(segmenter.segment_video(tmp_path))
    assert [result.time for result in results] == [0, 0.04, 3.64]
    centers = [np.nonzero(result.mask)[1].mean() for result in results]
    assert np.diff(centers) == pytest.approx([0, 30], abs=4)
