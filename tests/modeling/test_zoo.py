import hashlib
import pickle
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import torch

from irisrcnn import IrisError
from irisrcnn.modeling import zoo
from irisrcnn.modeling.checkpoints import create_model
from irisrcnn.modeling.weights import load_initial_weights
from tests.configs import small_config


@pytest.fixture
def server_files(tmp_path, monkeypatch):
    """A local server's URL, and by path the response body and its optional Content-Length."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, length = files[self.path]
            self.send_response(200)
            if length:
                self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(content)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", files
        server.shutdown()


def pickle_weights(value):
    state = create_model(small_config("fcn", "none", "none")).state_dict()
    arrays = {name: torch.full_like(tensor, value).numpy() for name, tensor in state.items()}
    return pickle.dumps({"model": arrays})


def download_bias(url):
    cfg = small_config("fcn", "none", "none", {"MODEL.WEIGHTS": url})
    load_initial_weights(model := create_model(cfg), cfg)
    return model.head.bias.item()


@pytest.mark.parametrize("has_length", [True, False])
def test_truncated_download_is_not_cached_and_a_complete_one_is(server_files, has_length):
    (base_url, files), content = server_files, pickle_weights(1)
    files["/w.pkl"] = content[:5000], has_length and len(content)
    with pytest.raises(IrisError, match=base_url):
        download_bias(f"{base_url}/w.pkl")
    files["/w.pkl"] = content, len(content)
    assert download_bias(f"{base_url}/w.pkl") == 1
    files.clear()
    assert download_bias(f"{base_url}/w.pkl") == 1


def test_urls_that_end_alike_are_different_files(server_files):
    base_url, files = server_files
    files |= {f"/{value}/run/w.pkl": (pickle_weights(value), None) for value in (1, 2)}
    assert [download_bias(base_url + path) for path in files] == [1, 2]


def test_a_zoo_file_must_match_the_checksum_in_its_name(server_files, monkeypatch):
    (base_url, files), content = server_files, pickle_weights(1)
    monkeypatch.setattr(zoo, "_ZOO_URL", f"{base_url}/")
    name = f"1/model_final_{hashlib.md5(content).hexdigest()[:6]}.pkl"
    files[f"/{name}"] = pickle_weights(2), None
    with pytest.raises(IrisError, match="checksum"):
        download_bias(f"detectron2://{name}")
    files[f"/{name}"] = content, None
    assert download_bias(f"detectron2://{name}") == 1
