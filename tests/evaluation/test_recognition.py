import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from matplotlib.figure import Figure

from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.eyes import get_iris_key
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.encoding.encoders import LogGabor
from irisrcnn.evaluation import recognition
from irisrcnn.evaluation.captures import EncodedSample
from irisrcnn.evaluation.error_rates import DetCurve, Pairs, compute_decidability
from irisrcnn.evaluation.recognition_report import draw_curve
from irisrcnn.models.info import Provenance
from tests.helpers import load_image, read_rows, run_cli, save_image
from tests.recognition.helpers import make_random_code, perturb_code, write_captures


def make_pairs(genuine, impostor, subjects=None):
    is_genuine = np.arange(len(genuine) + len(impostor)) < len(genuine)
    subjects = np.zeros((2, len(is_genuine)), int) if subjects is None else subjects
    return Pairs(np.concatenate([genuine, impostor]), is_genuine, subjects)


def test_two_normal_distributions_give_their_known_rates():
    normal = NormalDist()
    spread = np.array([normal.inv_cdf(p) for p in (np.arange(50_000) + 0.5) / 50_000])
    figures = DetCurve(pairs := make_pairs(spread[::5], spread + 4)).compute_metrics()
    assert compute_decidability(pairs) == pytest.approx(4, abs=0.01)
    assert figures["eer"] == pytest.approx(100 * normal.cdf(-2), abs=0.02)
    for name, rate in (("fnmr_at_1e-3", 1e-3), ("fnmr_at_1e-4", 1e-4)):
        assert figures[name] == pytest.approx(100 * normal.cdf(-4 - normal.inv_cdf(rate)), abs=1)


def test_a_missing_code_is_a_non_match_and_no_rejected_impostor():
    genuine, impostor = [0.1] * 9 + [np.inf], np.linspace(0.4, 0.6, 10_000)
    assert list(
        DetCurve(make_pairs(genuine, impostor)).compute_metrics().values()
    ) == pytest.approx([10] * 3)
    assert DetCurve(make_pairs([0.1], [0.05, *[np.inf] * 9999])).compute_metrics() == {"eer": 100}
    assert set(DetCurve(make_pairs([np.inf], [np.inf])).compute_metrics().values()) == {100}
    assert set(DetCurve(make_pairs([0.1], [0.5])).compute_metrics().values()) == {0}


def test_intervals_resample_subjects_and_not_pairs():
    subject = np.arange(1000) // 100
    subjects = np.hstack([[subject, subject], [subject, (subject + 1) % 10]])
    pairs = make_pairs(np.where(subject == 0, 0.9, 0.1), np.full(1000, 0.5), subjects)
    low, high = DetCurve(pairs).compute_intervals()["fnmr_at_1e-3"]
    assert low == 0 and high >= 20


@pytest.mark.parametrize("impostors, rates", [(999, []), (1000, ["fnmr_at_1e-3"])])
def test_a_false_match_rate_needs_enough_impostor_pairs(impostors, rates):
    curve = DetCurve(make_pairs([0.1], np.full(impostors, 0.5)))
    assert list(curve.compute_metrics()) == list(curve.compute_intervals()) == ["eer", *rates]


@pytest.mark.parametrize("count, bound", [(3, 63.2), (300, 1)])
def test_subjects_with_equal_results_give_the_rule_of_three(count, bound):
    subject = np.arange(10 * count) % count
    subjects = np.hstack([[subject, subject], [subject, (subject + 1) % count]])
    for genuine, expected in ((0.1, [0, bound]), (np.inf, [100 - bound, 100])):
        pairs = make_pairs(np.full(len(subject), genuine), np.full(len(subject), 0.5), subjects)
        assert DetCurve(pairs).compute_intervals()["eer"] == pytest.approx(expected, abs=0.05)


def test_a_det_curve_ends_at_one_error_and_is_solid_only_where_both_kinds_occur():
    axes = Figure().add_subplot()
    draw_curve(axes, np.array([[0, 50], [8, 50], [8, 20], [8, 0], [80, 0]]), (25, 10), "a")
    solid, dotted = (100 * np.vectorize(NormalDist().cdf)(line.get_xydata()) for line in axes.lines)
    assert dotted.min(axis=0) == pytest.approx([4, 10])
    assert solid[np.isfinite(solid[:, 0])] == pytest.approx(np.array([[8, 50], [8, 20]]))


def test_impostors_are_sampled_but_no_genuine_pair_or_rank_is_lost():
    captures = [
        EncodedSample(
            None, (str(eye), "l"), f"{eye} {n}", perturb_code(make_random_code(eye), n, n)
        )
        for eye in range(20)
        for n in range(3)
    ]
    captures[1] = replace(captures[1], code=None)
    pairs, rank_1 = recognition.compare_samples(captures, captures, max_impostor_count=300)
    assert pairs.genuine.sum() == 60 and 230 < (~pairs.genuine).sum() < 350
    assert rank_1 == pytest.approx(100 * 39 / 40)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return write_captures(tmp_path_factory.mktemp("shots"), subject_count=3, images_per_subject=3)


def read_trials(directory):
    results = json.loads((directory / "recognition.json").read_bytes())["trials"]
    return {(Path(trial["source"]).name, trial["subset"]): trial for trial in results}


def test_from_directories_to_a_det_curve_for_a_model_other_masks_and_the_ground_truth(
    captures, tmp_path
):
    data = shutil.copytree(captures, tmp_path / "data")
    for kind in ("images", "masks"):
        shutil.copy(data / kind / "p0/left/0.png", data / kind / "p0/left/repeat.png")
    tool = shutil.copytree(data / "masks", tmp_path / "tool")
    (tool / "p1/left/2.png").unlink()
    out = tmp_path / "out"
    options = "--model=compact", "--model=fcn", "--predictions", tool, "--truth", "-o", out
    assert "no network here has seen" in run_cli("evaluate", data, "--recognition", *options).stdout
    results = read_trials(tmp_path / "out")
    assert [source for source, _ in results] == ["compact", "fcn", "tool", "truth"]
    assert (out / "det.pdf").is_file() and "EER" in (out / "recognition.tex").read_text()
    for source in ("compact", "truth"):
        trial = results[source, "all"]
        assert (trial["genuine_pairs"], trial["impostor_pairs"]) == (9, 27)
        assert (trial["eer"], trial["rank_1"], trial["false_matches_at_threshold"]) == (0, 100, 0)
    assert results["tool", "all"]["failures_to_enrol"] == 1
    assert results["tool", "all"]["eer"] == pytest.approx(100 * 2 / 9)
    assert results["tool", "all"]["fnmr_at_1e-3"] is None
    assert "too few pairs" in (out / "recognition.md").read_text()
    no_code = [row["image"] for row in read_rows(out / "no_code.csv") if row["source"] != "fcn"]
    assert no_code == ["p1/left/2.png"]
    points = [
        (r["fmr"], r["fnmr"]) for r in read_rows(tmp_path / "out/det.csv") if r["source"] == "truth"
    ]
    assert points[-2:] == [("0.0", "0.0"), ("100.0", "0.0")]
    for chart in ("det.png", "scores.png"):
        assert (np.ptp(load_image(tmp_path / "out" / chart)[:, :570], axis=2) > 80).sum() > 300


@pytest.mark.parametrize("form", ["folder", "empty masks", "csv"])
def test_error_rates_need_no_masks(captures, tmp_path, form):
    data = shutil.copytree(captures / "images", tmp_path / "data/images").parent
    if form == "empty masks":
        (data / "masks").mkdir()
    elif form == "csv":
        rows = (f"images/p{n}/left/{index}.png,{n},L\n" for n in range(3) for index in range(3))
        (data / "pairs.csv").write_text("image,subject,eye\n" + "".join(rows))
    run_cli("evaluate", data, "--recognition", "--predictions", captures / "masks", "-o", tmp_path)
    trial = read_trials(tmp_path)["masks", "all"]
    assert (trial["genuine_pairs"], trial["impostor_pairs"], trial["eer"]) == (9, 27, 0)
    for needing in ((), ("--recognition", "--truth")):
        assert "mask" in run_cli("evaluate", data, *needing, ok=False).stderr


def test_a_known_set_without_masks_gives_its_images(tmp_path, monkeypatch, eye):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for name in ("S5007L00", "S5007R00"):
        save_image(tmp_path / f"casia_thousand/007/{name}.jpg", eye.image)

    def list_eyes():
        dataset = load_dataset("casia_thousand", needs_masks=False)
        return ["".join(get_iris_key(sample, dataset)) for sample in dataset.samples]

    assert list_eyes() == ["7l", "7r"]
    save_image(tmp_path / "casia_thousand/masks/S5007R00.png", eye.mask)
    assert list_eyes() == ["7r"]


@pytest.mark.torch
def test_the_experiment_sets_copies_against_other_originals(captures, tmp_path):
    plan = {"dataset": str(captures), "masks": ["truth"], "encoders": ["log-gabor"], "split": "all"}
    (tmp_path / "mine.yaml").write_text(json.dumps({"recognition": plan}))
    run_cli("experiment", tmp_path / "mine.yaml", "-o", tmp_path)
    results = read_trials(tmp_path / "reports/mine" / LogGabor.info.scale.encoder)
    assert results["truth", "original"]["genuine_pairs"] == 9
    assert results["truth", "off-axis"]["genuine_pairs"] == 18 * 2
    assert "off-axis" in (tmp_path / "reports/mine/tables.md").read_text()


def test_a_set_that_does_not_tell_eyes_apart_is_refused(eyes):
    assert "`eye`" in run_cli("evaluate", eyes, "--recognition", ok=False).stderr


@pytest.mark.parametrize(
    "name, files, irises",
    [
        (
            "iitd",
            {"008/01_L": "008-A_01", "042/02_L": "042-A_02", "042/06_R": "042-B_06"},
            "8l 8l 8r",
        ),
        ("casia_interval", {"S1001L01": "S1001L01", "S1001R01": "S1001R01"}, "1l 1r"),
        ("ubiris", {"C1_S1_I1": "C1_S1_I1", "C2_S1_I1": "C2_S1_I1"}, "11 12"),
    ],
)
def test_the_catalog_knows_eyes_and_double_enrolments(
    tmp_path, monkeypatch, eye, name, files, irises
):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for image, mask in files.items():
        save_image(tmp_path / name / f"{image}.png", eye.image)
        save_image(tmp_path / name / f"masks/OperatorA_{mask}.png", eye.mask)
    dataset = load_dataset(name)
    assert ["".join(get_iris_key(sample, dataset)) for sample in dataset.samples] == irises.split()


def test_someone_trained_on_under_another_id_counts_as_seen(tmp_path):
    samples = tuple(Sample(id, tmp_path / id, (), id, eye="Left") for id in ("008", "010"))
    encoder = LogGabor()
    encoder.info = replace(encoder.info, trained_on=Provenance({"iitd": ["042"]}))
    assert recognition.find_seen_subjects(Dataset("iitd", samples, "iitd"), {}, encoder) == {"8"}
