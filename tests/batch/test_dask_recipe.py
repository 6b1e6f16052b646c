"""The script in docs/batches.md, on a local cluster."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.helpers import save_image

RUN_ON_LOCAL_CLUSTER = """
import runpy, sys
import distributed.utils

# Dask finds its own IP address by routing a socket to a public one. This test stays on loopback.
distributed.utils._get_ip = lambda *arguments, **options: "127.0.0.1"
with distributed.LocalCluster(
    n_workers=2,
    threads_per_worker=1,
    processes=False,
    protocol="tcp",
    host="127.0.0.1",
    dashboard_address="127.0.0.1:0",
    scheduler_kwargs={"dashboard": False},
    worker_dashboard_address=None,
) as cluster:
    sys.argv = ["segment_on_dask.py", cluster.scheduler_address, "in", "out"]
    runpy.run_path("segment_on_dask.py", run_name="__main__")
"""


def test_the_recipe_gives_a_record_per_iris_and_survives_a_broken_file(tmp_path, eye, segmenter):
    page = (Path(__file__).parents[2] / "docs/batches.md").read_text("utf-8")
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "segment_on_dask.py").write_text(script.replace("size=256", "size=2"))
    paths = [save_image(tmp_path / f"in/day1/{name}", eye.image) for name in ("a.png", "b.JPG")]
    save_image(tmp_path / "in/blank.png", np.zeros_like(eye.image))
    (tmp_path / "in/broken.png").write_text("not an image")

    subprocess.run([sys.executable, "-c", RUN_ON_LOCAL_CLUSTER], cwd=tmp_path, check=True)

    files = sorted((tmp_path / "out").iterdir())
    blank, broken, *records = (
        json.loads(line) for file in files for line in file.read_text().splitlines()
    )
    assert len(files) == 2 and (blank["status"], broken["status"]) == ("no_iris", "error")
    assert "broken.png: not a readable image" in broken["message"]
    assert records == [
        record | {"input": str(path)}
        for path in paths
        for record in segmenter.segment(path).to_records()
    ]
