"""Dumps a case with MegEngine, and records what MegEngine Lite computes for it."""

from __future__ import annotations

import ctypes
import importlib
import io
import json
import multiprocessing
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import megengine as mge
import numpy as np
from megengine import Tensor
from megengine.core.tensor import megbrain_graph as G
from megengine.utils.comp_graph_tools import get_oprs_seq

# By name, because a type checker would take this repository's folder `megenginelite` for the package.
lite: Any = importlib.import_module("megenginelite")

Fn = Callable[..., Any]
Source = Callable[[], np.ndarray]
Arrays = dict[str, np.ndarray]
RNG = np.random.RandomState()

V1 = {"dump_format": "FBS"}
RAW = {"optimize_for_inference": False}
NATIVE = {"no_change_graph": True}
FUSE = {"enable_fuse_conv_bias_nonlinearity": True}
IO16 = {"enable_io16xc32": True}
IOC16 = {"enable_ioc16": True}
# Marks a case that MegEngine's x86 kernels get wrong; Lite then runs its plain reference kernels.
NAIVE = {"kernels": "naive"}
# Marks a file that stores no output names; the ones listed are made up by MegEngine's loader.
UNNAMED = {"match_outputs": "by position"}

# The Python wrapper (not Lite itself) lacks this entry and so fails on float16 tensors.
lite.tensor._lite_dtypes_to_ctype[lite.LiteDataType.LITE_HALF] = ctypes.c_ushort


@dataclass
class Case:
    """`make` gives a function to trace and dump, or the bytes of a finished model."""

    dir: str
    make: Callable[[], Fn | bytes]
    inputs: dict[str, Source]
    dump: dict[str, Any] = field(default_factory=dict)
    run_with: dict[str, Source] = field(default_factory=dict)
    tol: tuple[float, float] | None = None  # rtol, atol
    seed: str | None = None
    wrap: Callable[[bytes], bytes] = bytes
    extra: dict[str, Any] = field(default_factory=dict)


def reseed(name: str) -> None:
    RNG.seed(zlib.crc32(name.encode()))


def named(result: Any) -> dict[str, Tensor]:
    if isinstance(result, dict):
        return result
    if isinstance(result, (tuple, list)):
        return {f"y{i}": y for i, y in enumerate(result)}
    return {"y": result}


def dump_model(fn: Fn, inputs: Arrays, options: dict[str, Any]) -> bytes:
    names: list[str] = []

    @mge.jit.trace(symbolic=True, capture_as_const=True)
    def traced(*xs: Tensor) -> list[Tensor]:
        outputs = named(fn(*xs))
        names[:] = outputs
        return list(outputs.values())

    traced(*map(Tensor, inputs.values()))
    file = io.BytesIO()
    traced.dump(file, arg_names=list(inputs), output_names=names, **options)
    return file.getvalue()


def run_lite(model: Path, inputs: Arrays, cryption: str = "", skip_bytes: int = 0) -> Arrays:
    config = lite.LiteConfig()
    config.bare_model_cryption_name = cryption
    network = lite.LiteNetwork(config)
    with model.open("rb") as file:
        file.seek(skip_bytes)
        network.load(file)
    assert set(network.get_all_input_name()) == set(inputs), network.get_all_input_name()
    for name, value in inputs.items():
        tensor = network.get_io_tensor(name)
        tensor.layout = lite.LiteLayout(value.shape, value.dtype.name)
        ctypes.memmove(tensor.get_ctypes_memory(), value.tobytes(), value.nbytes)
    network.forward()
    network.wait()
    return {name: fetch(network.get_io_tensor(name)) for name in network.get_all_output_name()}


def fetch(tensor: Any) -> np.ndarray:
    value = tensor.to_numpy()  # loses the shape of an empty tensor
    return value.reshape(tensor.layout.shapes[: tensor.layout.ndim])


def describe(model: bytes) -> dict[str, Any]:
    graph = model[12:] if model.startswith(b"mgbtest0") else model
    oprs = get_oprs_seq(G.load_graph(io.BytesIO(graph)).output_vars_list, False, False)
    pointwise = [o for o in oprs if o.type.startswith("Elemwise")]
    return {
        "format": "v1" if graph.startswith(b"MGB") else "v2",
        "operators": sorted({o.type.removesuffix("Forward") for o in oprs}),
        "elemwise_modes": sorted({json.loads(o.params)["mode"] for o in pointwise}),
    }


def save(folder: Path, prefix: str, arrays: Arrays) -> dict[str, str]:
    files = {name: f"{prefix}.{re.sub(r'[^A-Za-z0-9_]+', '_', name)[:60]}.npy" for name in arrays}
    assert len(set(files.values())) == len(files)
    for name, value in arrays.items():
        np.save(folder / files[name], value)
    return files


def write_case(case: Case, root: Path) -> None:
    folder = root / case.dir
    if case.extra.get("kernels") == "naive":
        os.environ["MGB_USE_MEGDNN_DBG"] = "2"
    reseed(case.seed or case.dir)
    inputs = {name: source() for name, source in case.inputs.items()}
    made = case.make()
    model = made if isinstance(made, bytes) else dump_model(made, inputs, case.dump)
    inputs |= {name: source() for name, source in case.run_with.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.mge").write_bytes(case.wrap(model))
    loading = {k: v for k, v in case.extra.items() if k in ("cryption", "skip_bytes")}
    run: Callable[[Arrays], Arrays] = partial(run_lite, folder / "model.mge", **loading)
    outputs = run(inputs)
    in_files, out_files = save(folder, "in", inputs), save(folder, "out", outputs)
    for name, again in run({n: np.load(folder / f) for n, f in in_files.items()}).items():
        assert np.isfinite(again).all() and np.array_equal(again, np.load(folder / out_files[name])), name
    exact = all(y.dtype.kind != "f" for y in outputs.values())
    rtol, atol = case.tol or ((0, 0) if exact else (1e-4, 1e-5))
    entry = {"dir": case.dir, "inputs": in_files, "outputs": out_files, "rtol": rtol, "atol": atol}
    entry |= {"megengine": mge.__version__, "dump_options": case.dump} | describe(model) | case.extra
    (folder / "entry.json").write_text(json.dumps(entry))


def write_all(cases: Iterable[Case], root: Path, pattern: str = "") -> None:
    """Build each case in its own process, since MegEngine aborts on some errors."""
    index = root / "cases.json"
    entries = {e["dir"]: e for e in json.loads(index.read_text())} if index.exists() else {}
    for case in (c for c in cases if re.search(pattern, c.dir)):
        folder = root / case.dir
        shutil.rmtree(folder, ignore_errors=True)
        entries.pop(case.dir, None)
        child = multiprocessing.get_context("fork").Process(target=write_case, args=(case, root))
        child.start()
        child.join()
        if child.exitcode == 0:
            entries[case.dir] = json.loads((folder / "entry.json").read_text())
            (folder / "entry.json").unlink()
        else:
            shutil.rmtree(folder, ignore_errors=True)
            print("DROPPED", case.dir, file=sys.stderr, flush=True)
    index.write_text("[\n" + ",\n".join(json.dumps(entries[k]) for k in sorted(entries)) + "\n]\n")
