"""Inference on CUDA gives the CPU's results, through every entry point."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection
from importlib.resources import files

import numpy as np
import pytest
import torch

from irisrcnn import Segmenter
from irisrcnn.core.images import read_image
from irisrcnn.core.resampling import resize_image
from irisrcnn.inference.streaming import segment_images
from irisrcnn.modeling import load_model
from irisrcnn.modeling.checkpoints import create_model, restore_model
from irisrcnn.modeling.export import TorchNetwork, export_onnx
from irisrcnn.modeling.prediction import build_model_info
from irisrcnn.synthesis.rendering import render_eye
from tests.configs import small_config
from tests.helpers import load_image, read_rows, run_cli, save_image, wait_until

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ("cpu", "cuda")


@pytest.fixture(scope="module")
def images():
    """More than one batch: open eyes in two shapes, a closed eye and a face."""
    images = [render_eye(seed, (240, 180), colour=seed % 2 == 0).image for seed in range(18)]
    face = resize_image(read_image(files("irisrcnn.demo") / "portrait.jpg"), (1280, 720))
    return [*images, render_eye(11, (200, 200)).image, render_eye(5, closed=True).image, face]


@pytest.fixture(scope="module")
def frame_directory(tmp_path_factory, eye):
    directory = tmp_path_factory.mktemp("frames")
    for index in range(40):
        save_image(directory / f"{index:03d}.png", np.roll(eye.image, index // 4, axis=1))
    return directory


def assert_same_mask(actual, expected, max_fraction=0.002):
    """Rounding may flip a few pixels whose logits are near 0."""
    difference = np.count_nonzero((actual > 0) != (expected > 0))
    assert difference <= max(max_fraction * np.count_nonzero(expected), 2)


@pytest.mark.parametrize("model", ["compact", "fcn"])
def test_a_segmenter_gives_the_cpus_masks(images, model):
    cpu, cuda = (Segmenter(model, device) for device in DEVICES)
    assert cuda.device == "cuda"
    expected_results = [cpu.segment(image) for image in images]
    assert sum(len(result.irises) for result in expected_results) >= 10
    for result, expected in zip(cuda.segment_many(images), expected_results, strict=True):
        assert [iris.side for iris in result.irises] == [iris.side for iris in expected.irises]
        assert_same_mask(result.mask, expected.mask)
    assert_same_mask(cuda.segment(images[0]).mask, expected_results[0].mask)


def test_ellipses_and_labels_are_the_cpus(eye):
    expected, result = (Segmenter(device=device).segment(eye.image) for device in DEVICES)
    for name in ("pupil", "limbus"):
        ellipse, expected_ellipse = (getattr(each.irises[0], name) for each in (result, expected))
        assert ellipse.center == pytest.approx(expected_ellipse.center, abs=0.05)
        assert ellipse.axes == pytest.approx(expected_ellipse.axes, abs=0.05)
    assert_same_mask(result.labels, expected.labels)


def test_auto_gives_the_cpus_mask_on_whichever_device_it_takes(eye):
    expected = Segmenter(device="cpu").segment(eye.image).mask
    assert expected.any()
    assert_same_mask(Segmenter(device="auto").segment(eye.image).mask, expected)


def test_the_papers_graph_gives_the_cpus_outputs(tmp_path, eyes, eye):
    """Its weights are random, so this compares the best raw score and not a mask."""
    torch.manual_seed(0)
    cfg = small_config("paper", eyes, tmp_path, {"MODEL.DEVICE": "cpu"})
    export_onnx(create_model(cfg), build_model_info(cfg), tmp_path / "paper.onnx")
    cpu, cuda = (Segmenter(tmp_path / "paper.onnx", device) for device in DEVICES)
    inputs = cpu.network.info.build_inputs(eye.image)
    expected_scores, scores = (segmenter.network.run(inputs)[1] for segmenter in (cpu, cuda))
    assert scores.max() == pytest.approx(expected_scores.max(), abs=0.01)
    assert len(list(cuda.segment_many([eye.image] * 12))) == 12


def test_the_segment_command_gives_the_cpus_masks(images, tmp_path):
    for index, image in enumerate(images):
        save_image(tmp_path / f"in/{index}.png", image)
    for device in DEVICES:
        # One worker, so that this process is not forked after CUDA has started.
        options = ["--workers=1"] if device == "cpu" else []
        run_cli("segment", tmp_path / "in", "-o", tmp_path / device, "--device", device, *options)
    for index in range(len(images)):
        expected, mask = (
            load_image(tmp_path / device / f"masks/{index}.png") for device in DEVICES
        )
        assert_same_mask(mask, expected)
    assert expected.any()


def test_pupillometry_gives_the_cpus_trace(frame_directory, tmp_path):
    diameters = {}
    for device in DEVICES:
        run_cli(
            "pupillometry", frame_directory, "--fps=30", "-o", tmp_path / device, "--device", device
        )
        (path,) = (tmp_path / device).glob("*.pupil.csv")
        diameters[device] = [float(row["diameter_px"]) for row in read_rows(path)]
    assert len(diameters["cpu"]) == 40
    assert diameters["cuda"] == pytest.approx(diameters["cpu"], abs=0.05)


def test_the_demos_server_gives_the_cpus_eye(eye, tmp_path):
    content = save_image(tmp_path / "eye.png", eye.image).read_bytes()
    (expected,), (actual,) = (segment_in_demo(content, device)["eyes"] for device in DEVICES)
    for name in ("pupil", "limbus"):
        # The center and the semi-axes. The angle of a near circle is arbitrary.
        assert actual[name][:4] == pytest.approx(expected[name][:4], abs=0.11)


def segment_in_demo(content, device):
    """Upload an image to a demo server on `device`, and return the JSON view of its result."""
    from irisrcnn.demo.app import Demo
    from irisrcnn.demo.serving import create_server, open_listener

    def send_request(method, path, body=None):
        with closing(HTTPConnection(*listener.getsockname()[:2], timeout=60)) as connection:
            connection.request(method, path, body, {"Cookie": "irisrcnn=test"})
            return connection.getresponse().read()

    with closing(Demo(["compact"], device)) as demo, open_listener(None) as listener:
        server = create_server(demo)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            description = {"id": "eye", "name": "eye.png", "size": len(content)}
            command = {"descriptions": [description], "tab_id": "tab"}
            send_request("POST", "/commands/add_files", json.dumps(command))
            send_request("PUT", "/files/eye", content)
            (file,) = demo.store.files
            wait_until(lambda: file.state == "done", 60)
            assert file.job.model.segmenter.device == device
            return json.loads(send_request("GET", f"/jobs/{file.job.id}/frames/0"))
        finally:
            server.should_exit = True
            thread.join()


def test_pytorch_on_cuda_gives_the_cpus_masks(images):
    """PyTorch's convolutions use TF32 by default, so the tolerance is wider."""
    results = segment_images(TorchNetwork(*restore_model("compact", "cuda")), images[:8])
    cpu = Segmenter(device="cpu")
    for image, result in zip(images[:8], results, strict=True):
        assert_same_mask(result.mask, cpu.segment(image).mask, max_fraction=0.01)


def test_predict_batch_is_differentiable_on_cuda(eye):
    pixels = torch.tensor(eye.image, dtype=torch.float32)[None, None]
    expected = load_model("compact").predict_batch(pixels, max_irises=1)
    pixels = pixels.cuda().requires_grad_()
    outputs = load_model("compact", "cuda").predict_batch(pixels, max_irises=1)
    torch.testing.assert_close(outputs["ellipses"].cpu(), expected["ellipses"], atol=0.01, rtol=0)
    outputs["logits"].sum().backward()
    assert pixels.grad.is_cuda and pixels.grad.abs().sum() > 0
