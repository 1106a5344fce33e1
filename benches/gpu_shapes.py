"""Time whole runs on a GPU, from host inputs to host outputs in f16, on shapes that a network has not seen.

MODELS holds what `shapes_peer.py MODELS --no-peer` and `decoder_peer.py MODELS --no-peer` write. Each library runs each
model in a process of its own, on a kernel cache that an earlier process has filled. The decoder's cache is fed back by
hand. `Seen` is the same sizes, each repeated until it is replayed. `Difference` is from the first library's outputs, as
a share of their largest value.
"""

import argparse
import ctypes as c
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
DTYPES = {0: "f4", 1: "f2", 2: "i4", 8: "i8"}
DEVICES = {"cuda": 1, "hip": 100}
INPUTS, OUTPUTS, PRECISION, HALF = 1, 2, 0, 1
PROMPT, WARM_UPS, REPEATS = 128, 3, 9
SIZES = {
    "minilm": range(5, 500, 7),
    "resnet50": range(160, 641, 24),
    "lstm": range(100, 251, 10),
    "decoder": range(PROMPT, PROMPT + 128),
}


class Config(c.Structure):
    _fields_ = (("compressed", c.c_int), ("device_id", c.c_int), ("device_type", c.c_int), ("backend", c.c_int),
                ("cryption", c.c_char_p), ("options", c.c_int * 21), ("discrete", c.c_char_p))  # fmt: skip


class Buffer(c.Structure):
    _fields_ = (("data", c.c_void_p), ("shape", c.POINTER(c.c_size_t)), ("rank", c.c_size_t), ("dtype", c.c_int),
                ("location", c.c_int * 3))  # fmt: skip


class Port(c.Structure):
    _fields_ = (("name", c.c_char_p), ("tensor", c.c_void_p), ("dims", c.POINTER(c.c_int64)), ("rank", c.c_int),
                ("dtype", c.c_int))  # fmt: skip


class Range(c.Structure):
    _fields_ = (("name", c.c_char_p), ("least", c.POINTER(c.c_size_t)), ("most", c.POINTER(c.c_size_t)),
                ("rank", c.c_size_t))  # fmt: skip


def size_array(shape: tuple[int, ...]) -> Any:
    return (c.c_size_t * len(shape))(*shape)


class Network:
    """Goes through the C interface, which every release has."""

    def __init__(self, library: Path, model: Path, device: str) -> None:
        self.lite, self.handle = c.CDLL(str(library)), c.c_void_p()
        self.lite.LITE_get_last_error.restype = c.c_char_p
        self.lite.default_config.restype = c.POINTER(Config)
        config = Config.from_buffer_copy(self.lite.default_config().contents)
        config.device_type = DEVICES[device]
        self.call("make_network_config", c.byref(self.handle), config)
        self.call("ext_set_option", self.handle, PRECISION, c.c_uint64(HALF))
        self.call("load_model_from_path", self.handle, bytes(model))
        self.inputs, self.outputs = self.ports(INPUTS), self.ports(OUTPUTS)

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.lite, f"LITE_{name}")(*arguments):
            raise RuntimeError(self.lite.LITE_get_last_error().decode())

    def ports(self, phase: int) -> dict[str, Port]:
        first, count = c.POINTER(Port)(), c.c_size_t()
        self.call("ext_get_io", self.handle, phase, c.byref(first), c.byref(count))
        return {port.name.decode(): port for port in first[: count.value]}

    def prepare(self, least: Arrays, most: Arrays) -> None:
        ranges = [Range(k.encode(), size_array(x.shape), size_array(most[k].shape), x.ndim) for k, x in least.items()]
        self.call("ext_prepare", self.handle, (Range * len(ranges))(*ranges), c.c_size_t(len(ranges)))

    def run(self, feed: Arrays) -> tuple[Arrays, float, float]:
        """The outputs, the milliseconds in all, and those of them inside the library's run."""
        start, results = time.perf_counter(), {}
        for name, x in feed.items():
            port = self.inputs[name]
            buffer = Buffer(x.ctypes.data, size_array(x.shape), x.ndim, port.dtype)
            self.call("ext_set_buffer", c.c_void_p(port.tensor), c.byref(buffer))
        began = time.perf_counter()
        self.call("ext_run", self.handle)
        inside = time.perf_counter() - began
        for name, port in self.outputs.items():
            self.call("ext_get_buffer", c.c_void_p(port.tensor), c.byref(buffer := Buffer()))
            results[name] = y = np.empty(buffer.shape[: buffer.rank], DTYPES[buffer.dtype])
            c.memmove(y.ctypes.data, buffer.data, y.nbytes)
        return results, (time.perf_counter() - start) * 1e3, inside * 1e3


def tokens(start: int, end: int) -> np.ndarray:
    return 300 + np.arange(start, end, dtype="i8")[None] * 7 % 1000


def sample(model: str, size: int) -> Arrays:
    if model == "minilm":
        return {"x": tokens(0, size)}
    shape = (1, 3, size, size) if model == "resnet50" else (1, size, 128)
    return {"x": np.random.default_rng(size).standard_normal(shape, "f4")}


def feeds(model: str, network: Network, latest: Arrays) -> Iterator[Arrays]:
    """`latest` holds the outputs of the feed before."""
    if model != "decoder":
        yield from (sample(model, size) for size in SIZES[model])
        return
    # A dimension is a size and a name.
    caches = {name: port.dims for name, port in network.inputs.items() if name.startswith("past")}
    past = {name: np.zeros((1, dims[2], 0, dims[6]), "f2") for name, dims in caches.items()}
    for start, end in [(0, PROMPT), *((at, at + 1) for at in SIZES[model])]:
        yield {"input_ids": tokens(start, end), "position_ids": np.arange(start, end, dtype="i8")[None], **past}
        past = {name: latest[name.replace("past_key_values", "present")] for name in past}


@dataclass
class Job:
    library: Path
    model: str
    path: Path
    device: str
    cache: str
    prepare: bool = False
    repeats: int = 0


@dataclass
class Times:
    new: list[float]
    inside: list[float]
    seen: list[float]
    answers: np.ndarray
    compiled: int


def measure(job: Job) -> Times:
    os.environ["MEGENGINELITE_CACHE_DIR"] = job.cache
    network = Network(job.library, job.path, job.device)
    latest: Arrays = {}
    if job.prepare:
        network.prepare(sample(job.model, SIZES[job.model][0]), sample(job.model, SIZES[job.model][-1]))
    kernels_before = len(list(Path(job.cache).glob("kernels/*.kernel")))
    new, inside, answers, fed = [], [], [], []
    for feed in feeds(job.model, network, latest):
        outputs, whole, run = network.run(feed)
        latest.update(outputs)
        new.append(whole)
        inside.append(run)
        answers.append(next(iter(outputs.values())).ravel()[-1000:].astype("f4"))
        fed.append(feed)
    # The first run loads the weights, and the decoder's second is the first with a cache.
    first = 2 if job.model == "decoder" else 1
    again = fed[first:] if job.repeats else []
    seen = [statistics.median([network.run(x)[1] for _ in range(WARM_UPS + job.repeats)][WARM_UPS:]) for x in again]
    compiled = len(list(Path(job.cache).glob("kernels/*.kernel"))) - kernels_before
    return Times(new[first:], inside[first:], seen, np.concatenate(answers), compiled)


def in_own_processes(jobs: list[Job], at_once: int) -> Iterator[Times]:
    with ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        yield from pool.map(measure, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="MODELS")
    parser.add_argument("libraries", type=Path, nargs="+", metavar="LIBRARY", help="a liblite_shared.so")
    parser.add_argument("--models", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--device", choices=list(DEVICES), default="cuda")
    parser.add_argument("--cache", help="a folder to keep the kernel caches in")
    parser.add_argument("--prepare", action="store_true", help="prepare for the sizes, on an empty kernel cache")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        jobs = []
        for model in [model for model in args.models if not (args.prepare and model == "decoder")]:
            path = args.folder / ("model.onnx" if model == "decoder" else f"{model}.onnx")
            for number, library in enumerate(args.libraries):
                cache = f"{args.cache or scratch}/{model}-{number}"
                jobs.append(Job(library.resolve(), model, path, args.device, cache, args.prepare))
        if not args.prepare:
            list(in_own_processes(jobs, len(jobs)))
        for job in jobs:
            job.repeats = REPEATS
        print("| Model | Library | New, ms | Mean | Worst | Inside the run | Seen | Kernels compiled | Difference |")
        print("| --- | --- |" + " ---: |" * 7)
        expected: Arrays = {}
        for job, times in zip(jobs, in_own_processes(jobs, 1)):
            first = expected.setdefault(job.model, times.answers)
            new, inside, seen = (statistics.median(series) for series in (times.new, times.inside, times.seen))
            cells = [f"{ms:.3f}" for ms in (new, statistics.mean(times.new), max(times.new), inside, seen)]
            cells += [str(times.compiled), f"{abs(times.answers - first).max() / abs(first).max():.1e}"]
            print(f"| {job.model} | {job.library} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
