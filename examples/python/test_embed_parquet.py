"""Runs the example on two local Ray nodes, and kills a worker halfway. Run by .ci/checks/python-wheel."""

import os
import subprocess
import sys
import time
from pathlib import Path

import embed_parquet
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from ray.cluster_utils import Cluster

WORDS = ["the", "cook", "adds", "red", "lentils", "while", "rain", "falls", "on", "an", "empty", "harbour"]
FILES, ROWS = 24, 4


def workers(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [child for child in raylet.children(recursive=True) if "Embedder" in " ".join(child.cmdline())]


def test_each_row_comes_once_though_a_worker_is_killed(tmp_path):
    source, target, model = tmp_path / "source", tmp_path / "target", os.environ["MINILM"]
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, random.integers(1, 12))) for _ in range(FILES * ROWS)]
    table = pa.table({"id": range(len(texts)), "text": texts})
    source.mkdir()
    for file in range(FILES):
        pq.write_table(table.slice(file * ROWS, ROWS), source / f"{file}.parquet")

    cluster = Cluster()
    try:
        # A worker takes two CPUs of three, so each node has one, and a CPU to read and write with.
        nodes = [cluster.add_node(num_cpus=3, include_dashboard=False) for _ in range(2)]
        flags = ["--model", model, "--workers", "2", "--threads", "2", "--batch", str(ROWS)]
        command = [sys.executable, Path(embed_parquet.__file__), source, target, *flags]
        with subprocess.Popen(command, env=os.environ | {"RAY_ADDRESS": cluster.address}) as example:
            try:
                while not (list(target.glob("*.parquet")) and all(map(workers, nodes))):
                    assert example.poll() is None, "it ended before both nodes had a worker"
                    time.sleep(0.02)
                workers(nodes[1])[0].kill()
                assert len(list(target.glob("*.parquet"))) < FILES - 4, "the worker was killed too late to matter"
                assert example.wait(300) == 0
            finally:
                example.kill()
    finally:
        cluster.shutdown()

    found = pq.read_table(target).sort_by("id")
    assert found.select(["id", "text"]).to_pydict() == table.to_pydict()
    expected = embed_parquet.Embedder(model, "text", 1, False)(table)
    np.testing.assert_allclose(found["embedding"].to_pylist(), expected["embedding"].to_pylist(), atol=1e-5)
