import os
from importlib.util import find_spec
from pathlib import Path

# Tests run side by side, one per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from irisrcnn import Segmenter
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import write_eyes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

TORCH_DIRECTORIES = ("experiments", "gpu", "modeling", "training")
collect_ignore = [] if find_spec("torch") else list(TORCH_DIRECTORIES)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.relative_to(Path(__file__).parent).parts[0] in TORCH_DIRECTORIES:
            item.add_marker("torch")


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter(threads=1)


@pytest.fixture(scope="session")
def eye():
    return render_eye(11)


@pytest.fixture(scope="session")
def colour_eye():
    return render_eye(12, colour=True)


@pytest.fixture(scope="session")
def eyes(tmp_path_factory):
    """A folder of 30 small rendered eyes of 10 people, with images/, masks/ and pairs.csv."""
    return write_eyes(tmp_path_factory.mktemp("eyes"), subject_count=10, images_per_subject=3)
