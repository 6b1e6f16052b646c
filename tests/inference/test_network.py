import pickle
import shutil
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from irisrcnn import IrisError, Segmenter
from irisrcnn.inference import network
from irisrcnn.models import MODEL_DIRECTORY, find_model
from irisrcnn.models.sessions import open_session
from tests.helpers import make_portrait


@pytest.fixture
def accelerator(monkeypatch):
    """The CPU as the device "cuda", with a simulated clock on which a CPU run takes 1 second."""
    state = SimpleNamespace(seconds=0.5, offset=0, error=None, clock=0, shapes=defaultdict(set))

    def open_simulated_session(graph, path, device, threads):
        session = open_session(graph, path, "cpu", 1)

        def run(names, inputs):
            state.clock += 1 if device == "cpu" else state.seconds
            if device == "cpu":
                return session.run(names, inputs)
            if state.error:
                raise RuntimeError(state.error)
            state.shapes[session].add(tuple(array.shape for array in inputs.values()))
            return [output + state.offset for output in session.run(names, inputs)]

        return SimpleNamespace(run=run)

    monkeypatch.setattr(network, "open_session", open_simulated_session)
    monkeypatch.setattr(network, "list_accelerators", lambda: ["cuda"])
    monkeypatch.setattr(network, "time", SimpleNamespace(perf_counter=lambda: state.clock))
    return state


@pytest.mark.parametrize(
    ("device", "advice"),
    [
        ("cuda", r"CUDA 13.*CUDA 12.*<1\.27"),
        ("coreml", "macOS"),
        ("directml", "onnxruntime-directml"),
    ],
)
def test_a_missing_provider_is_refused_with_advice(monkeypatch, device, advice):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(IrisError, match=advice):
        Segmenter(device=device)


@pytest.mark.parametrize(
    ("behavior", "expected"),
    [
        ({}, "cuda"),
        ({"seconds": 2}, "cpu"),
        ({"offset": 1}, "cpu"),
        ({"error": "no kernel"}, "cpu"),
    ],
)
def test_auto_takes_an_accelerator_only_if_it_is_correct_and_faster(
    accelerator, behavior, expected
):
    vars(accelerator).update(behavior)
    assert Segmenter("fcn", threads=1).device == expected


def test_a_named_accelerator_that_fails_is_refused(accelerator):
    accelerator.error = "no kernel image is available"
    with pytest.raises(IrisError, match=r"device=cuda.*no kernel image"):
        Segmenter(device="cuda")


def test_each_session_of_an_accelerator_gets_one_input_shape(accelerator, segmenter):
    face = make_portrait(0.04, (640, 360))[0]
    images = [face, np.roll(face, -240, axis=1)]
    accelerated = Segmenter(threads=1)
    assert accelerated.device == "cuda"
    accelerator.shapes.clear()
    for image, result in zip(images, accelerated.segment_many(images), strict=True):
        assert result.irises and np.array_equal(result.mask, segmenter.segment(image).mask)
    assert len(accelerator.shapes) >= 4
    assert all(len(shapes) == 1 for shapes in accelerator.shapes.values())


def test_a_bundled_model_pickles_without_its_path(segmenter):
    assert MODEL_DIRECTORY.name.encode() not in pickle.dumps(segmenter)


def test_unpickling_loads_a_replaced_file_again(tmp_path):
    path = shutil.copyfile(find_model("fcn"), tmp_path / "model.onnx")
    pickled = pickle.dumps(Segmenter(path, threads=1))
    assert pickle.loads(pickled).network is pickle.loads(pickled).network
    shutil.copyfile(find_model("compact"), path)
    assert pickle.loads(pickled).network.info.kind == "compact"
