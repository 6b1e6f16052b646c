from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import IrisError
from irisrcnn.inference import batching
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import make_portrait, save_image


@pytest.fixture(params=[1, 3], ids=["serial", "threaded"])
def pipeline(request, segmenter, monkeypatch):
    """The segmenter, with and without the threads that it uses on an accelerator."""
    monkeypatch.setattr(segmenter.network, "worker_count", request.param)
    return segmenter


def test_a_mixed_batch_gives_each_image_its_own_result(pipeline, eye, colour_eye):
    face = make_portrait(0.04, (640, 360))[0]
    images = [
        eye.image,
        face,
        render_eye(5, closed=True).image,
        colour_eye.image,
        eye.image[:, 40:],
    ]
    results = list(pipeline.segment_many(images, batch_size=4))
    assert [len(result.irises) for result in results] == [1, 2, 0, 1, 1]
    for image, result in zip(images, results, strict=True):
        assert np.array_equal(result.mask, pipeline.segment(image).mask)


def test_the_images_of_a_batch_share_their_network_calls(segmenter, eye, monkeypatch):
    batch_sizes, run_batch = [], segmenter.network.run_batch

    def record_call(inputs, stage):
        batch_sizes.append(len(inputs["intensities"]))
        return run_batch(inputs, stage)

    monkeypatch.setattr(segmenter.network, "run_batch", record_call)
    list(segmenter.segment_many([eye.image] * 5, batch_size=3))
    assert batch_sizes == [3, 3, 2, 2]


def test_results_outlive_a_reused_buffer(pipeline, eye):
    def read_camera(buffer):
        yield buffer
        buffer[:] = 0
        yield buffer

    first, second = pipeline.segment_many(read_camera(eye.image.copy()), batch_size=2)
    assert first.irises[0].sharpness == pipeline.segment(eye.image).irises[0].sharpness > 0
    assert not second.irises and np.array_equal(first.image, eye.image)


def test_a_bad_file_is_yielded_or_raised_in_its_position(pipeline, eye, tmp_path):
    (tmp_path / "bad.png").write_text("not an image")
    paths = [save_image(tmp_path / "good.png", eye.image), tmp_path / "bad.png"]
    first, error, array_error, last = pipeline.segment_many(
        [*paths, np.zeros(3), paths[0]], 4, "yield"
    )
    assert first.irises and last.irises
    assert isinstance(error, IrisError) and "bad.png" in str(error)
    assert isinstance(array_error, IrisError)
    results = pipeline.segment_many(paths, batch_size=4)
    assert next(results).irises
    with pytest.raises(IrisError, match=r"bad\.png"):
        next(results)


def test_an_endless_input_is_read_a_bounded_distance_ahead(pipeline):
    counter = count()
    images = (np.zeros((32, 32), np.uint8) for _ in counter)
    assert len(list(islice(pipeline.segment_many(images, batch_size=2), 10))) == 10
    assert next(counter) <= (10 if pipeline.network.worker_count == 1 else 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([], 0), "batch_size"), (([], None, "skip"), "on_error"), (("eye.png",), "iterable")],
)
def test_bad_arguments_are_refused_before_iteration(segmenter, arguments, message):
    with pytest.raises(IrisError, match=message):
        segmenter.segment_many(*arguments)


@given(st.lists(st.integers(1, 30_000_000)), st.integers(1, 20))
def test_batches_keep_the_order_and_end_at_the_pixel_limit(pixel_counts, batch_size):
    batches = list(batching.split_batches(pixel_counts, batch_size, int))
    assert [item for batch in batches for item in batch] == pixel_counts
    for batch in batches:
        assert 0 < len(batch) <= batch_size and sum(batch[:-1]) < batching._MAX_BATCH_PIXELS
