import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Iris, Segmentation, tracked

LEFT, RIGHT, STRAY = (200, 240), (440, 240), (60, 60)


def track_ids(frames, size=(640, 480), rate=30):
    """`frames` lists the (x, y[, diameter[, score]]) of each frame's irises."""
    grey = np.zeros(size[::-1], np.uint8)

    def make_iris(x, y, diameter=44, score=0.95):
        patch = np.ones((diameter, diameter), bool)
        return Iris.from_mask(score, x - diameter // 2, y - diameter // 2, patch, grey)

    results = (
        Segmentation(grey, [make_iris(*position) for position in positions], number, number / rate)
        for number, positions in enumerate(frames)
    )
    return [[iris.id for iris in result.irises] for result in tracked(results)]


@pytest.mark.parametrize("gap", [0, 1, 40])
@pytest.mark.parametrize("duration", [1, 4])
def test_a_false_detection_before_the_eye_does_not_keep_its_id(duration, gap):
    assert track_ids([[STRAY]] * duration + [[]] * gap + [[(320, 240)]])[-1] == [0]


def test_a_false_detection_beside_the_eye_comes_second():
    assert track_ids([[(320, 240), (*STRAY, 20, 0.6)], [(320, 240)]]) == [[0, 1], [0]]


@pytest.mark.parametrize("stray", [STRAY, (*LEFT, 12), (LEFT[0] + 60, LEFT[1])])
def test_a_false_detection_in_a_blink_does_not_take_the_eyes_id(stray):
    ids = track_ids([[LEFT]] * 30 + [[], [stray], [], [LEFT], [LEFT, RIGHT]])
    assert ids[-2:] == [[0], [0, 1]]
    assert ids[31] == [1] or stray[0] == LEFT[0] + 60  # which the gaze could explain


@pytest.mark.parametrize("first", [LEFT, RIGHT])
@pytest.mark.parametrize("frames", [1, 200])
def test_a_clip_that_starts_in_a_wink_gets_the_same_ids(first, frames):
    ids = track_ids([[first]] * frames + [[LEFT, RIGHT]])
    assert ids[0] == [first == RIGHT] and ids[-1] == [0, 1]


def test_a_lone_close_up_is_eye_0_wherever_it_looks():
    assert track_ids([[(520, 240, 160)]]) == [[0]] == track_ids([[(380, 100, 150)]], (600, 200))


def test_a_closed_eye_travels_with_the_head():
    wink = [[(440 - 12 * step, 240)] for step in range(15)]
    ids = track_ids([[LEFT, RIGHT]] * 30 + wink + [[(32, 240)]])
    assert ids[30:] == [[1]] * 15 + [[0]]


def test_an_eye_that_comes_back_elsewhere_after_seconds_has_its_id():
    assert track_ids([[LEFT]] * 30 + [[]] * 120 + [[(320, 400)]])[-1] == [0]


@given(st.lists(st.tuples(st.integers(-170, 170), st.integers(-200, 200), st.booleans())))
def test_two_eyes_keep_their_ids_however_the_head_jumps(moves):
    frames = [[LEFT, RIGHT]] * 10
    for dx, dy, blinks in moves:
        frames += [[]] * blinks + [[(x + dx, y + dy) for x, y in (RIGHT, LEFT)]]
    assert all(ids in ([], [1, 0]) for ids in track_ids(frames)[10:])


@given(st.lists(st.lists(st.tuples(*[st.integers(40, 440)] * 2, st.integers(4, 80)), max_size=4)))
def test_ids_are_distinct_within_a_frame(frames):
    assert all(len(set(ids)) == len(ids) for ids in track_ids(frames))
