from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from irisrcnn import Iris, Segmenter
from irisrcnn.inference import search
from irisrcnn.inference.batching import run_tasks
from irisrcnn.inference.streaming import segment_images
from irisrcnn.models import find_model
from irisrcnn.models.info import MASK_INTERFACES
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import compute_f1, make_portrait

CELL_WIDTH, CELL_HEIGHT = 160, 120


@pytest.fixture(scope="module")
def cells():
    pose = {"center": (0.5, 0.5), "radius": 0.2, "gaze": (0, 0)}
    return [render_eye(seed, (CELL_WIDTH, CELL_HEIGHT), **pose).image for seed in (11, 13, 21)]


def make_grid(cells, row_count, column_count):
    indices = np.arange(row_count * column_count).reshape(row_count, column_count) % len(cells)
    return np.block([[cells[index] for index in row] for row in indices])


def make_single_graph_network(segmenter, interface, run):
    info = replace(segmenter.network.info, interface=interface)
    return SimpleNamespace(info=info, run=run, crop_size=0, batch_size=1, worker_count=1, threads=1)


@pytest.mark.parametrize("shape", [(2, 3), (4, 5), (8, 8)])
def test_every_iris_of_a_grid_is_found(segmenter, cells, shape):
    result = segmenter.segment(make_grid(cells, *shape))
    centers = [iris.box_center for iris in result.irises]
    occupied_cells = {(x // CELL_WIDTH, y // CELL_HEIGHT) for x, y in centers}
    assert len(result.irises) == len(occupied_cells) == shape[0] * shape[1]
    assert not result.is_truncated


def test_past_the_limit_the_result_says_so(segmenter, cells, monkeypatch):
    monkeypatch.setattr(search, "MAX_IRISES", 5)
    result = segmenter.segment(make_grid(cells, 2, 3))
    assert len(result.irises) == 5 and result.is_truncated


def test_a_face_needs_few_network_calls(segmenter, monkeypatch):
    stages, run_batch = [], segmenter.network.run_batch

    def record_call(inputs, stage):
        stages.append((stage, len(inputs["intensities"])))
        return run_batch(inputs, stage)

    monkeypatch.setattr(segmenter.network, "run_batch", record_call)
    assert len(segmenter.segment(make_portrait(0.025)[0]).irises) == 2
    assert max(count for stage, count in stages if stage == "heads") >= 2
    assert sum(count for stage, count in stages if stage == "heads") < 9
    assert sum(stage in ("face", "zoomed") for stage, _ in stages) == 1


def test_a_small_face_is_found_beside_a_larger_one(segmenter):
    halves = [make_portrait(fraction, (640, 720))[0] for fraction in (0.05, 0.03)]
    irises = sorted(segmenter.segment(np.hstack(halves)).irises, key=lambda iris: iris.id)
    assert [iris.side for iris in irises] == ["right", "left"] * 2


def test_a_file_without_usable_stages_runs_its_single_graph(segmenter, cells, eye, tmp_path):
    """Earlier releases wrote no stages, and a tool that edits the graph invalidates them."""
    content = find_model(None).read_bytes()
    # The producer's name is one of the bytes that the stages' checksum covers.
    (tmp_path / "edited.onnx").write_bytes(content.replace(b"pytorch", b"anytool", 1))
    single_graph = Segmenter(tmp_path / "edited.onnx", threads=1)
    assert segmenter.network.crop_size and not single_graph.network.crop_size
    result = single_graph.segment(eye.image)
    assert compute_f1(result.mask, segmenter.segment(eye.image).mask) > 99.9
    assert not result.is_truncated
    assert {iris.side for iris in single_graph.segment(make_portrait(0.025)[0]).irises} == {
        "left",
        "right",
    }
    assert single_graph.segment(make_grid(cells, 3, 4)).is_truncated


def test_the_bundled_model_locates_eyes_for_another_model_only_on_request(segmenter):
    def run_on_close_ups(inputs, stage):
        windows, scores, logits = segmenter.network.run(inputs)[:3]
        return [windows, scores * (inputs["detail"].shape[1] < 640), logits]

    interface = replace(MASK_INTERFACES["compact"], search_zoom=0)
    network = make_single_graph_network(segmenter, interface, run_on_close_ups)
    image = make_portrait(0.025)[0]
    assert search.find_irises(network, image).irises == []
    assert next(segment_images(network, [image])).irises == []
    assert len(next(segment_images(network, [image], use_bundled_faces=True)).irises) == 2


def test_a_better_proposal_of_the_whole_eye_does_not_hide_a_small_iris(segmenter):
    def make_outputs(radius, score):
        window = [0.5 - radius, 0.5 - radius, 0.5 + radius, 0.5 + radius]
        return [np.float32([window]), np.float32([score]), np.ones((1, 8, 8), np.float32)]

    def run(inputs, stage):
        if stage != "eye":
            return make_outputs(0.055, 0.9) if stage == "frame" else make_outputs(0.03, 0.8)
        # Only the view around the smaller proposal shows the iris, and with a modest score.
        width = inputs["detail"].shape[1]
        return make_outputs(30 / width, 0.7 if width < 240 else 0.1)

    network = make_single_graph_network(segmenter, MASK_INTERFACES["compact"], run)
    (iris,) = search.find_irises(network, np.zeros((1000, 1000), np.uint8)).irises
    assert iris.patch.shape[1] == pytest.approx(60, abs=3)


def test_an_eye_opening_is_not_taken_for_the_iris_of_a_face(segmenter):
    image, *_ = make_portrait(0.02)
    frame_search = search.Search(segmenter.network, image)
    first, second = run_tasks(segmenter.network, [frame_search.segment_frame()])[0].irises
    diameter = max(second.patch.shape)
    x, y = (round(value - diameter) for value in second.box_center)
    opening = Iris.from_mask(0.9, x, y, np.ones((2 * diameter,) * 2, bool), frame_search.grey)
    (irises,) = run_tasks(segmenter.network, [frame_search._match_eye_sizes([first, opening])])
    assert irises[0] is first and compute_f1(irises[1].mask, second.mask) > 90


def test_measured_ellipses_confirm_irises_in_a_dense_grid(segmenter, monkeypatch):
    pose = {"center": (0.5, 0.5), "radius": 0.33, "gaze": (0, 0)}
    cells = [render_eye(seed, (CELL_WIDTH, CELL_HEIGHT), **pose).image for seed in range(7)]
    grid = make_grid(cells, 8, 8)
    centers = [iris.box_center for iris in segmenter.segment(grid).irises]
    assert len({(x // CELL_WIDTH, y // CELL_HEIGHT) for x, y in centers}) == len(centers)
    monkeypatch.setattr(search, "_is_measured", lambda iris: False)
    assert len(centers) > len(segmenter.segment(grid).irises)
