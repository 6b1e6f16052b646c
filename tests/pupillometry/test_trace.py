"""On rendered eyes, which show that the parts fit together and little about real cameras."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from irisrcnn import Iris, IrisError, Segmentation, Segmenter, pupil_trace
from irisrcnn.core.video import Frame
from irisrcnn.inference.video import segment_frames
from irisrcnn.pupillometry.trace import TraceRecorder
from irisrcnn.synthesis.clips import Clip
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import make_portrait

POSE = {"gaze": (0, 0), "radius": 0.2, "led_ring": False}


@cache
def render_pose(**pose):
    defaults = {"pupil_ratio": 0.4, "upper_lid": 0.85, "lower_lid": 0.9}
    return render_eye(2, (192, 144), **POSE | defaults | pose).image


def segment_images(segmenter, images, rate=30):
    frames = (Frame(number, number / rate, image) for number, image in enumerate(images))
    return list(segment_frames(segmenter.network, frames))


def trace_between_open_frames(segmenter, images):
    """The trace of `images` between two open stretches of 12 frames."""
    return pupil_trace(
        segment_images(segmenter, [render_pose()] * 12 + images + [render_pose()] * 12)
    )


@pytest.mark.parametrize(("rate", "is_mask_only"), [(30, False), (120, False), (30, True)])
def test_a_reflex_and_a_blink_come_out_at_any_rate(segmenter, rate, is_mask_only):
    clip = Clip(2, rate, seconds=2, flashes=(0.6,), blinks=(0.3,), pose=POSE)
    results = list(segment_frames(segmenter.network, clip.frames()))
    for result in results if is_mask_only else ():
        result.irises = [replace(iris, shapes=None) for iris in result.irises]
    (eye,) = pupil_trace(results).eyes
    (blink,) = eye.blinks
    assert 0.29 < blink.start < 0.36 and 0.14 < blink.duration < 0.3
    assert np.isnan(eye.diameter_px[clip.compute_openness(eye.time) < 0.6]).all()
    assert set(eye.state) == {"open", "partly_covered", "shut"}
    assert np.abs(eye.clean_mm - clip.compute_diameter(eye.time)).max() < 0.5


def test_the_fcn_gives_a_trace_without_confidences(eye):
    results = list(Segmenter("fcn", threads=1).segment_many([eye.image] * 3))
    (traced,) = pupil_trace(results).eyes
    assert traced.diameter_px.tolist() == [2 * results[0].irises[0].pupil.axes[0]] * 3
    assert np.isnan(traced.confidence).all() and traced.time.tolist() == [0, 0.04, 0.08]


def test_a_face_blinks_with_both_eyes_while_it_moves(segmenter):
    image, centers = make_portrait(0.04, (640, 360))
    lids = np.zeros(image.shape[:2], np.uint8)
    for center in centers.astype(int).tolist():
        cv2.ellipse(lids, center, (38, 20), 0, 0, 360, 255, -1)
    images = [image] * 10 + [cv2.inpaint(image, lids, 3, cv2.INPAINT_TELEA)] * 4 + [image] * 10
    trace = pupil_trace(
        segment_images(segmenter, [np.roll(im, n, 1) for n, im in enumerate(images)])
    )
    assert [eye.side for eye in trace.eyes] == ["right", "left"]
    assert [blink[:3] for blink in trace.blinks] == [(0, 10, 13), (1, 10, 13)]


def test_an_eye_that_slides_out_of_the_frame_does_not_blink(segmenter):
    def shift_up(pixels):
        return cv2.copyMakeBorder(render_pose()[pixels:], 0, pixels, 0, 0, cv2.BORDER_REPLICATE)

    shifts = list(range(0, 135, 15))
    (eye,) = trace_between_open_frames(
        segmenter, [shift_up(pixels) for pixels in shifts + shifts[::-1]]
    ).eyes
    assert not eye.blinks and "shut" not in eye.state and "lost" in eye.state


@pytest.mark.parametrize("rotation_count", [0, 1, 2])
def test_a_blink_needs_no_frames_between_open_and_closed_nor_an_upright_camera(
    segmenter, rotation_count
):
    images = [render_pose()] * 12 + [render_pose(closed=True)] * 4 + [render_pose()] * 12
    trace = pupil_trace(
        segment_images(segmenter, [np.rot90(image, rotation_count) for image in images])
    )
    assert trace.blinks == [(0, 12, 15, 0.4, 0.133333)]
    assert list(trace.eyes[0].state[11:17]) == ["open", *["shut"] * 4, "open"]


def test_a_long_closure_is_one_blink_and_one_without_a_rise_is_none(segmenter):
    images = ([render_pose()] * 10 + [render_pose(closed=True)] * 10) * 2
    (eye,) = pupil_trace(segment_images(segmenter, images, rate=5)).eyes
    assert eye.blinks == [(0, 10, 19, 2, 2)] and set(eye.state[30:]) == {"shut"}
    assert np.isnan(eye.clean_mm[10:20]).all()


@pytest.mark.parametrize("kind", ["black", "noise", "ramp"])
def test_a_lost_eye_is_no_blink(segmenter, kind):
    image = {
        "black": np.zeros((144, 192)),
        "noise": np.random.default_rng(0).integers(0, 256, (144, 192)),
        "ramp": np.tile(np.linspace(40, 200, 192), (144, 1)),
    }[kind].astype(np.uint8)
    (eye,) = trace_between_open_frames(segmenter, [image] * 6).eyes
    assert not eye.blinks and set(eye.state[12:18]) == {"lost"}
    assert np.isnan(eye.openness[12:18]).all()


def test_an_open_eye_that_the_model_misses_is_no_blink(segmenter):
    results = segment_images(segmenter, [render_pose()] * 24)
    results[10:14] = [replace(result, irises=[]) for result in results[10:14]]
    (eye,) = pupil_trace(results).eyes
    assert not eye.blinks and set(eye.state[10:14]) == {"lost"}


@pytest.mark.parametrize("lid", [-0.1, -0.4])
def test_a_downward_gaze_is_no_blink(segmenter, lid):
    (eye,) = trace_between_open_frames(
        segmenter, [render_pose(gaze=(0, 22), upper_lid=lid)] * 20
    ).eyes
    assert not eye.blinks and set(eye.state[12:32]) <= {"partly_covered", "open"}
    assert (eye.openness[12:32] < 0.7).all()


def test_a_quick_dip_is_a_blink_if_deep_and_else_an_unmeasured_frame(segmenter):
    deep, slight = (
        trace_between_open_frames(segmenter, [render_pose(upper_lid=lid)] * 2)
        for lid in (-0.3, 0.55)
    )
    assert [blink[1:3] for blink in deep.blinks] == [(12, 13)] and not slight.blinks
    assert np.flatnonzero(np.isnan(slight.eyes[0].diameter_px)).tolist() == [12, 13]


def test_a_pupil_under_the_lid_is_left_out(segmenter):
    (eye,) = trace_between_open_frames(segmenter, [render_pose(upper_lid=0.15)] * 20).eyes
    assert set(eye.state[12:32]) == {"partly_covered"} and np.isnan(eye.diameter_px[12:32]).all()


def test_gaze_does_not_shorten_the_diameter_and_the_scale_is_the_users(segmenter):
    results = segment_images(segmenter, [render_pose(gaze=(angle, 0)) for angle in (0, 20, 40)])
    (eye,) = pupil_trace(results).eyes
    assert eye.diameter_mm[0] == pytest.approx(0.4 * 11.7, rel=0.1)
    assert eye.diameter_mm == pytest.approx(eye.diameter_mm[0], rel=0.06)  # a radius loses 12%
    (doubled,) = pupil_trace(results, iris_mm=23.4).eyes
    assert (
        doubled.diameter_mm == pytest.approx(2 * eye.diameter_mm) and "23.4" in doubled.scale_source
    )
    (calibrated,) = pupil_trace(results, mm_per_px=0.1).eyes
    assert calibrated.diameter_mm == pytest.approx(0.1 * eye.diameter_px)
    for bad in ({"iris_mm": 0}, {"mm_per_px": -1}, {"mm_per_px": np.nan}):
        with pytest.raises(IrisError, match="mm"):
            pupil_trace(results, **bad)


@pytest.mark.parametrize("scale", [{"iris_mm": 2}, {"mm_per_px": 0.02}, {"mm_per_px": 1}])
def test_an_eye_of_any_size_is_cleaned_alike(segmenter, scale):
    results = segment_images(segmenter, [render_pose()] * 9)
    (human,), (other,) = (pupil_trace(results, **s).eyes for s in ({}, scale))
    assert np.isfinite(human.clean_mm).all()
    assert other.clean_mm / other.mm_per_px == pytest.approx(human.clean_mm / human.mm_per_px)
    iris = f"iris {11.7 * other.mm_per_px / human.mm_per_px:.1f} mm"
    assert other.scale_source.endswith(iris if "mm_per_px" in scale else "as 2 mm")


def test_times_may_be_given_in_python(tmp_path):
    results = [Segmentation(np.zeros((9, 9), np.uint8), [], n, n / 25) for n in (0, 1, 3)]
    np.save(path := tmp_path / "times.npy", times := np.arange(4) / 100)
    for given in ({"fps": 100}, {"timestamps": times}, {"timestamps": str(path)}):
        assert pupil_trace(results, **given).eyes[0].time.tolist() == [0, 0.01, 0.03]
    assert results[1].time == 0.04
    for given, reason in (
        ({"timestamps": times[:2]}, "has 2 times"),
        ({"timestamps": np.arange(240) / 60}, "has 240 times"),
        ({"timestamps": times[::-1]}, "must increase"),
        ({"iris_mm": 12, "mm_per_px": 1}, "not both"),
        ({"side": "top"}, "'top'"),
        ({"timestamps": times, "fps": 100}, "not both"),
        ({"fps": 0}, "fps must"),
    ):
        with pytest.raises(IrisError, match=reason):
            pupil_trace(results, **given)
    with pytest.raises(IrisError, match="segment_video"):
        pupil_trace("clip.mp4")


def test_each_of_two_eyes_has_its_own_scale_and_blinks(segmenter):
    small, closed = render_pose(radius=0.15), render_pose(closed=True)
    lefts = [render_pose()] * 10 + [closed] * 4 + [render_pose()] * 10
    trace = pupil_trace(segment_images(segmenter, [np.hstack([left, small]) for left in lefts]))
    assert [blink.eye for blink in trace.blinks] == [0]
    assert trace.eyes[1].mm_per_px / trace.eyes[0].mm_per_px == pytest.approx(4 / 3, rel=0.06)
    rows = list(trace.rows())
    assert [(row["frame"], row["eye"]) for row in rows] == list(np.ndindex(24, 2))


def test_false_detections_are_neither_eyes_nor_the_end_of_a_blink(segmenter):
    images = [render_pose()] * 12 + [render_pose(closed=True)] * 9 + [render_pose()] * 12
    results = segment_images(segmenter, images)
    results[16].irises = [replace(results[0].irises[0])]
    results[3].irises.append(Iris.from_mask(0.9, 2, 2, np.ones((9, 9), bool), images[0]))
    (eye,) = pupil_trace(results).eyes
    assert [blink[1:3] for blink in eye.blinks] == [(12, 20)] and np.isnan(eye.diameter_px[16])


@pytest.mark.parametrize("frames", [0, 1, 3])
def test_a_recording_without_an_eye_is_lost_throughout(frames):
    trace = pupil_trace(Segmentation(np.zeros((9, 9), np.uint8), []) for _ in range(frames))
    assert [(row["state"], row["clean_mm"]) for row in trace.rows()] == [("lost", None)] * frames
    assert trace.eyes[0].summary["valid_share"] == 0 and not trace.blinks


def test_a_blink_is_found_when_the_lid_fills_the_frame(segmenter):
    pose = POSE | {"radius": 0.42, "center": (0.5, 0.5)}
    clip = Clip(2, seconds=1.1, flashes=(), blinks=(0.4,), pose=pose)
    (eye,) = pupil_trace(segment_frames(segmenter.network, clip.frames())).eyes
    (blink,) = eye.blinks
    assert 0.39 < blink.start < 0.48 and "lost" not in eye.state
    assert "open" not in eye.state[clip.compute_openness(eye.time) < 0.5]


@pytest.mark.parametrize("intensity", [0, 255])
def test_a_blank_frame_in_a_close_up_is_no_blink(segmenter, intensity):
    images = [render_pose(radius=0.42, center=(0.5, 0.5))] * 16
    images[6:10] = [np.full_like(images[0], intensity)] * 4
    (eye,) = pupil_trace(segment_images(segmenter, images)).eyes
    assert not eye.blinks and set(eye.state[6:10]) == {"lost"}


def test_millimetres_do_not_follow_the_distance(segmenter):
    radii = np.interp(np.arange(36), [10, 25], [0.2, 0.17])
    (eye,) = pupil_trace(segment_images(segmenter, [render_pose(radius=r) for r in radii])).eyes
    assert eye.diameter_px[-1] / eye.diameter_px[0] == pytest.approx(0.85, abs=0.03)
    assert eye.diameter_mm == pytest.approx(np.median(eye.diameter_mm), rel=0.03)


def test_limbus_and_aperture_are_given_where_the_pupil_is_withheld(segmenter, monkeypatch):
    monkeypatch.setattr(Iris, "pupil", None)
    images = [render_pose(upper_lid=lid) for lid in (0.85, 0.85, 0.15)]
    (eye,) = pupil_trace(segment_images(segmenter, images)).eyes
    assert np.isnan([eye.diameter_px, eye.minor_px, eye.angle]).all()
    assert eye.limbus_px[0] == pytest.approx(0.4 * 192, rel=0.05)
    # The lids' distances from the centre are in iris radii.
    expected = np.array([0.85 + 0.9, 0.15 + 0.9]) * 11.7 / 2
    assert eye.aperture_mm[[0, 2]] == pytest.approx(expected, abs=0.8)


def test_a_live_window_keeps_only_recent_frames(segmenter):
    images = [render_pose()] * 12 + [render_pose(closed=True)] * 4 + [render_pose()] * 24
    recorder, blink_counts = TraceRecorder(window_seconds=0.51), []
    for result in segment_images(segmenter, images):
        recorder.add(result)
        blink_counts.append(len(recorder.build_trace().blinks))
    assert recorder.build_trace().eyes[0].frame.tolist() == list(range(24, 40))
    assert (blink_counts[10], blink_counts[20], blink_counts[39]) == (0, 1, 0)
