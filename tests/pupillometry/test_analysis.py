"""Scale, rates, two-eye checks and exports, on exact ellipses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irisrcnn import IrisError, pupil_trace
from irisrcnn.pupillometry.results import COLUMNS
from irisrcnn.pupillometry.scale import estimate_limbus_diameters
from tests.pupillometry.synthetic import make_results

TIMES = np.arange(90) / 30


def estimate_headset_limbus(distance_factors, seed):
    """Simulate 30 s of fixations, in which gaze changes the limbus's size by up to 10%."""
    rng = np.random.default_rng(seed)
    elongation = np.repeat(rng.uniform(0.05, 0.45, 30), 30)
    sizes = 80 * distance_factors * np.exp(0.25 * elongation + rng.normal(0, 0.003, 900))
    columns = [sizes, sizes * np.exp(-elongation), np.zeros(900)]
    samples = np.rec.fromarrays(columns, names=["limbus", "limbus_minor", "limbus_angle"])
    return estimate_limbus_diameters(np.arange(900) / 30, samples, np.ones(900, bool))


@given(st.integers(0, 100))
@settings(max_examples=15)
def test_gaze_does_not_move_the_scale_of_a_headset(seed):
    assert np.ptp(estimate_headset_limbus(1, seed)) == 0


@given(st.integers(0, 100), st.integers(100, 700), st.integers(15, 150))
@settings(max_examples=15)
def test_the_scale_follows_the_distance_during_changes_of_gaze(seed, start, length):
    factors = np.interp(np.arange(900), [start, start + length], [1, 0.85])
    ratios = estimate_headset_limbus(factors, seed) / factors
    assert np.percentile(np.abs(ratios / np.median(ratios) - 1), 95) < 0.03


def test_the_scale_follows_the_distance_across_a_blink():
    times = np.arange(180) / 30
    sizes = 80 * 1.15 ** (times / 6)
    is_open = (times < 2.8) | (times > 3.2)
    columns = [sizes, sizes, np.zeros(180)]
    samples = np.rec.fromarrays(columns, names=["limbus", "limbus_minor", "limbus_angle"])
    diameters = estimate_limbus_diameters(times, samples, is_open)
    assert diameters[is_open] == pytest.approx(sizes[is_open], rel=0.001)


def test_the_blink_rate_uses_elapsed_time():
    times = np.delete(np.arange(120) / 60, np.s_[2::4])
    trace = pupil_trace(make_results(times, np.full(90, 4), closed=range(40, 48)))
    assert trace.eyes[0].summary["blinks_per_minute"] == pytest.approx(30, rel=0.01)


def test_a_trace_with_almost_no_measurement_has_no_median():
    diameters = np.r_[4.7, np.full(299, np.nan)]
    summary = pupil_trace(make_results(np.arange(300) / 30, diameters)).eyes[0].summary
    assert 0 < summary["valid_share"] < 0.005
    assert summary["median_mm"] is summary["median_px"] is None


def test_discordant_pupils_of_a_face_are_withheld_unless_one_side_is_traced():
    right, left = np.full(90, 4.0), np.full(90, 4.3)
    left[30:60] = 5
    for eye in pupil_trace(make_results(TIMES, right, left)).eyes:
        assert np.flatnonzero(np.isnan(eye.diameter_px)).tolist() == list(range(30, 60))
        assert np.isnan(eye.clean_mm[30:60]).all() and np.isfinite(eye.limbus_px).all()
        assert eye.summary["discordant_frames"] == 30
    (eye,) = pupil_trace(make_results(TIMES, right, left), side="left").eyes
    assert (eye.id, eye.side) == (1, "left") and eye.diameter_mm == pytest.approx(left)


def test_the_filter_and_the_gap_limit_are_options():
    diameters = 4 + 0.03 * np.sin(2 * np.pi * 8 * TIMES)
    diameters[40:49] = np.nan
    (default,) = pupil_trace(make_results(TIMES, diameters)).eyes
    (unfiltered,) = pupil_trace(make_results(TIMES, diameters), lowpass_hz=0, max_gap=0.2).eyes
    assert default.clean_mm[10:30] == pytest.approx(4, abs=0.003)
    assert unfiltered.clean_mm[10:30] == pytest.approx(diameters[10:30])
    assert np.isfinite(default.clean_mm).all() and np.isnan(unfiltered.clean_mm[40:49]).all()


@pytest.fixture(scope="module")
def face_trace():
    times = 500 + np.delete(np.arange(200) / 50, [20, 150])
    diameters = 4 + 0.2 * (times - 500)
    diameters[100:140] = np.nan
    return pupil_trace(make_results(times, diameters, diameters + 0.2, closed=range(49, 57)))


def test_pandas_gets_the_rows_of_the_csv_or_an_even_grid(face_trace):
    table = face_trace.to_pandas()
    assert tuple(table.columns) == COLUMNS
    expected = [row["diameter_mm"] or np.nan for row in face_trace.rows()]
    assert table.diameter_mm.tolist() == pytest.approx(expected, abs=1e-3, nan_ok=True)
    even = face_trace.to_pandas(sample_rate=100).query("eye == 0")
    assert np.diff(even.time) == pytest.approx(0.01)
    assert even.diameter_mm[:90].tolist() == pytest.approx(4 + 0.002 * np.arange(90))


def test_mne_gets_metres_channel_types_and_annotations(face_trace):
    import mne

    raw = face_trace.to_mne(events=[(0.3, "flash"), (1.0, "bad word")])
    assert (raw.info["sfreq"], raw.n_times) == (50, 200)
    assert raw.get_channel_types(["pupil_left", "xpos_left"]) == ["pupil", "eyegaze"]
    channel = raw.info["chs"][raw.ch_names.index("pupil_left")]
    assert (channel["unit"], channel["loc"][3]) == (mne.io.constants.FIFF.FIFF_UNIT_M, -1)
    assert raw.get_data("pupil_left")[0, 20] == pytest.approx(4.28e-3, abs=1e-5)
    blinks = raw.annotations[raw.annotations.description == "BAD_blink"]
    assert blinks.onset == pytest.approx([1, 1]) and blinks.duration == pytest.approx([0.16] * 2)
    assert np.isfinite(raw.get_data("pupil", reject_by_annotation="omit", verbose=False)).all()
    events, _ = mne.events_from_annotations(raw, verbose=False)
    assert events[:, 0].tolist() == [15, 50]
    epochs = mne.Epochs(
        raw, events, tmin=-0.2, tmax=0.4, picks="pupil", preload=True, verbose=False
    )
    assert epochs.selection.tolist() == [0]  # the second holds a blink


def test_an_eye_of_unknown_side_is_exported_by_id_and_assumed_times_are_refused():
    raw = pupil_trace(make_results(TIMES, np.full(90, 4))).to_mne()
    assert raw.ch_names == ["pupil_0", "xpos_0", "ypos_0", "aperture_0"]
    with pytest.raises(IrisError, match="give fps"):
        pupil_trace(make_results([None] * 3, np.full(3, 4))).to_mne()
