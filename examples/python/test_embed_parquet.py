"""Runs the example on two local Ray nodes, and kills a worker halfway. Run by .ci/checks/python-wheel."""

import os
import signal
import time
from pathlib import Path
from typing import Any

import embed_parquet
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from embed_parquet import Embedder
from ray.cluster_utils import Cluster

WORDS = ["the", "cook", "adds", "red", "lentils", "while", "rain", "falls", "on", "an", "empty", "harbour"]
FILES, ROWS = 8, 4


def test_each_row_comes_once_though_a_worker_is_killed(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    source, target, model = tmp_path / "source", tmp_path / "target", os.environ["MINILM"]
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, random.integers(1, 12))) for _ in range(FILES * ROWS)]
    table, killed = pa.table({"id": range(len(texts)), "text": texts}), tmp_path / "killed"
    source.mkdir()
    for file in range(FILES):
        pq.write_table(table.slice(file * ROWS, ROWS), source / f"{file}.parquet")

    class Mortal(Embedder):
        """Works only once both nodes have a batch. The first to meet the middle row is killed."""

        def __call__(self, rows: Any) -> Any:
            (tmp_path / f"{ray.get_runtime_context().get_node_id()}.node").touch()
            while len(list(tmp_path.glob("*.node"))) < 2:
                time.sleep(0.1)
            if len(texts) // 2 in rows["id"].to_pylist() and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(rows)

    flags = ["--model", model, "--workers", "2", "--threads", "2", "--batch", str(ROWS), "--block", str(ROWS)]
    monkeypatch.setattr("sys.argv", ["embed_parquet.py", str(source), str(target), *flags])
    monkeypatch.setattr(embed_parquet, "Embedder", Mortal)
    ray.cloudpickle.register_pickle_by_value(embed_parquet)
    cluster = Cluster()
    try:
        # A worker takes two CPUs of three, so each node has one, and a CPU to read and write with.
        for _ in range(2):
            cluster.add_node(num_cpus=3, include_dashboard=False)
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        embed_parquet.main()
    finally:
        ray.shutdown()
        cluster.shutdown()

    assert killed.exists()
    found = pq.read_table(target).sort_by("id")
    assert found.select(["id", "text"]).to_pydict() == table.to_pydict()
    expected = Embedder(model, "text", 1, False)(table)
    np.testing.assert_allclose(found["embedding"].to_pylist(), expected["embedding"].to_pylist(), atol=1e-5)
