import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.pupillometry.cleaning import clean_diameters
from irisrcnn.synthesis.clips import Clip

RATES = pytest.mark.parametrize("rate", [10, 30, 200, 1000])


def make_reflex(rate, noise=0.0):
    clip = Clip(rate=rate, seconds=20)
    expected = clip.compute_diameter(clip.times)
    return clip.times, expected, expected + np.random.default_rng(0).normal(0, noise, len(expected))


@RATES
@pytest.mark.parametrize("noise", [0, 0.002])
def test_a_reflex_in_a_steady_trace_is_no_outlier(rate, noise):
    times, expected, raw = make_reflex(rate, noise)
    assert np.abs(clean_diameters(times, raw) - expected).max() < 0.08


@pytest.mark.parametrize("rate", [30, 200])
def test_noise_spikes_and_short_plateaus_go(rate):
    times, expected, raw = make_reflex(rate, 0.03)
    raw[6 * rate] = 8.5
    raw[(times >= 9) & (times < 9.06)] = 3
    errors = (clean_diameters(times, raw) - expected)[times > 3]
    assert np.abs(errors).max() < 0.07 and errors.std() < 0.018


@RATES
def test_short_gaps_are_bridged_without_their_margins_and_long_ones_stay(rate):
    times, expected, raw = make_reflex(rate)
    raw[(times > 7.96) & (times < 8.24)] -= 0.05
    raw[((times >= 8) & (times < 8.2)) | ((times >= 12) & (times < 13))] = np.nan
    cleaned = clean_diameters(times, raw)
    assert np.abs(cleaned - expected)[(times > 7) & (times < 9)].max() < 0.005
    assert np.isnan(cleaned[(times > 11.96) & (times < 13.04)]).all()
    assert np.isfinite(cleaned[(times < 11.8) | (times > 13.2)]).all()


@pytest.mark.parametrize(("hertz", "gain"), [(1, 1), (4, 0.5), (10, 0)])
def test_the_low_pass_has_its_gain_and_no_lag(hertz, gain):
    times = np.arange(2000) / 200
    wave = 0.05 * np.sin(2 * np.pi * hertz * times)
    assert clean_diameters(times, 4 + wave)[400:-400] == pytest.approx(
        4 + gain * wave[400:-400], abs=1e-3
    )


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.floats(1e-4, 0.3), st.sampled_from([np.nan, 0.2, 4.0, 30]))))
def test_any_times_and_gaps_leave_a_constant_pupil_constant(samples):
    steps, raw = np.reshape(samples, (-1, 2)).T
    cleaned = clean_diameters(np.cumsum(steps), raw)
    assert len(cleaned) == len(raw) and cleaned[np.isfinite(cleaned)] == pytest.approx(4)
