import numpy as np
import pytest

from irisrcnn import IrisError, pupil_trace
from irisrcnn.pupillometry.events import read_events
from irisrcnn.pupillometry.reflex import estimate_reflex
from tests.pupillometry.synthetic import make_results

LATENCY = 0.243
# The constriction as a fraction of 2 mm, by seconds since it started.
SHAPES = {
    "abrupt": lambda t: (1 - np.exp(-t / 0.2)) * np.exp(-np.maximum(t - 0.9, 0) / 1.2),
    "pulse": lambda t: (t / 0.6 * np.exp(1 - t / 0.6)) ** 1.3,
    "linear": lambda t: np.interp(t, [0, 0.4, 0.9, 3], [0, 1, 1, 0]),
    "gradual": lambda t: np.sin(np.pi / 2 * np.interp(t, [0, 0.6, 3], [0, 1, 2])) ** 2,
}


def make_diameters(times, shape="abrupt"):
    return 5.5 - 2 * SHAPES[shape](np.maximum(times - LATENCY, 0))


@pytest.mark.parametrize("rate", [30, 120, 1000])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_reflex_is_estimated_without_filter_bias(shape, rate):
    dense_times = np.arange(0, 5, 1e-4)
    drops = 5.5 - make_diameters(dense_times, shape)
    peak = drops.argmax()
    times = np.arange(-0.5, 5, 1 / rate)
    noise = np.random.default_rng(0).normal(0, 0.005, len(times))
    reflex = estimate_reflex(times, make_diameters(times, shape) + noise, 1 / rate)
    assert reflex.baseline == pytest.approx(5.5, abs=0.01)
    assert reflex.latency == pytest.approx(LATENCY, abs=max(1 / rate, 0.01))
    assert reflex.amplitude == pytest.approx(drops[peak], rel=0.03)
    assert reflex.peak_velocity == pytest.approx(np.diff(drops).max() / 1e-4, rel=0.1)
    if shape != "linear":  # whose plateau has no single peak
        t75 = np.argmax(drops[peak:] < drops[peak] / 4) * 1e-4
        assert reflex.t75 == pytest.approx(t75, abs=0.1)


@pytest.mark.parametrize(
    ("gap", "empty_cells", "reason"),
    [
        ((-0.3, 2), 5, "too few frames"),
        ((-0.6, 0.05), 5, "before the onset"),
        ((0.2, 0.5), 2, "during the constriction"),
        ((0.6, 1.6), 3, "peak"),
        ((2.3, 9), 1, "recovery"),
    ],
)
def test_a_gap_empties_the_cells_that_it_hides(gap, empty_cells, reason):
    times = np.arange(-1, 4, 1 / 30)
    diameters = np.where((times > gap[0]) & (times < gap[1]), np.nan, make_diameters(times))
    responses = pupil_trace(make_results(times, diameters)).measure_responses([0])
    (row,) = responses.rows()
    assert list(row.values()).count(None) == empty_cells and row["valid_fraction"] < 1
    assert reason in responses.items[0].why_missing


def test_a_dilation_has_an_epoch_but_no_reflex():
    times = np.arange(-1, 4, 1 / 30)
    trace = pupil_trace(make_results(times + 801, 4 + 0.1 * np.maximum(times, 0)))
    for onset in (801, 1):  # on the trace's clock, and from its first frame
        responses = trace.measure_responses([(onset, "hard"), (np.nan, "easy")])
        table = responses.to_pandas()
        assert table.baseline_mm[0] == pytest.approx(4) and table.amplitude_mm.isna().all()
        assert responses.change_mm[0, responses.time == 2] == pytest.approx(0.2, abs=1e-3)
        assert np.isnan(responses.change_mm[1]).all()


@pytest.mark.parametrize("drift", [-0.3, 0.3])
def test_the_peak_velocity_includes_the_baseline_drift(drift):
    times = np.arange(-0.5, 3, 1 / 120)
    diameters = 5.5 + drift * times - np.interp(times - LATENCY, [0, 0.8, 3], [0, 1, -1])
    reflex = estimate_reflex(times, diameters, 1 / 120)
    assert reflex.peak_velocity == pytest.approx(1 / 0.8 - drift, rel=0.1)


def test_noise_is_no_reflex():
    rng, times = np.random.default_rng(0), np.arange(-0.5, 4, 1 / 30)
    for _ in range(20):
        reflex = estimate_reflex(times, rng.normal(4, 0.1, len(times)), 1 / 30)
        assert np.isnan([reflex.latency, reflex.amplitude]).all()


@pytest.mark.parametrize(
    "text",
    [
        "onset\tduration\ttrial_type\n1.5\tn/a\tdim\n12\tn/a\tn/a\n",
        "\ufeffOnset;Trial Type\r\n1,500;dim\r\n12,000;\r\n;\r\n",
        'Session 2\n\ntrial_type,onset (ms)\ndim,"1,500"\n,"12,000"\n',
        "onset,trial_type\n00:01.5, dim \n00:12,\n",
    ],
)
def test_event_files_are_read_as_users_save_them(tmp_path, text):
    (tmp_path / "events.csv").write_bytes(text.encode())
    assert read_events(tmp_path / "events.csv") == [(1.5, "dim"), (12, "")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "'onset'"),
        ("time,trial_type\n1,a\n", "'onset'"),
        ("onset,trial_type\n1,a\nsoon,b\n", "event 1 has 'soon'"),
        ("onset,trial_type\n1,5,a\n", "more cells"),
    ],
)
def test_an_unclear_event_file_is_refused(tmp_path, text, reason):
    (tmp_path / "events.csv").write_text(text)
    with pytest.raises(IrisError, match=reason):
        read_events(tmp_path / "events.csv")
