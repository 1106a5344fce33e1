"""Execution providers' names and options, as our devices and settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Union

from .._extensions import CPU, Device, missing_devices
from ..global_setting import LiteGlobal
from ..struct import LiteDeviceType
from ._reports import refusal, warn_ignored, warn_once
from .capi.onnxruntime_pybind11_state import EPFail, InvalidArgument

Options = Mapping[Any, Any]
Provider = Union[str, tuple[str, Options]]

CPU_PROVIDER = "CPUExecutionProvider"
_HIP, _CUDA = LiteDeviceType.LITE_HIP, LiteDeviceType.LITE_CUDA
# The kinds of device that each name selects, best first. Many applications know no GPU but CUDA's.
_GPU_PROVIDERS = {
    "ROCMExecutionProvider": (_HIP,),
    "MIGraphXExecutionProvider": (_HIP,),
    "CUDAExecutionProvider": (_CUDA, _HIP),
}
# ONNX Runtime calls an AMD GPU "cuda" too.
_GPU_TYPES = {"cuda": (_CUDA, _HIP), "gpu": (_HIP, _CUDA), "hip": (_HIP,), "rocm": (_HIP,)}
_PRECISION_OPTIONS = {"migraphx_fp16_enable": "f16", "migraphx_bf16_enable": "bf16"}
_REFUSED_OPTIONS = ("migraphx_int8_enable", "migraphx_fp8_enable", "user_compute_stream")


class Choice(NamedTuple):
    provider: str
    options: dict[str, str]
    device: Device

    def precision(self) -> str | None:
        return next((name for key, name in _PRECISION_OPTIONS.items() if _is_on(self.options.get(key))), None)


def _is_on(value: str | None) -> bool:
    return value is not None and value.lower() not in ("", "0", "false")


def _present(kinds: Sequence[int]) -> int | None:
    return next((kind for kind in kinds if LiteGlobal.get_device_count(kind)), None)


def get_all_providers() -> list[str]:
    return [*_GPU_PROVIDERS, CPU_PROVIDER]


def get_available_providers() -> list[str]:
    """The providers that have a device on this machine, best first."""
    return [*(name for name, kinds in _GPU_PROVIDERS.items() if _present(kinds)), CPU_PROVIDER]


def get_device() -> str:
    return "GPU" if _present((_HIP, _CUDA)) else "CPU"


def device_named(device_type: str, device_id: int) -> Device:
    if device_type.lower() == "cpu":
        return CPU
    if device_type.lower() not in _GPU_TYPES:
        raise InvalidArgument(f"{device_type!r} is not a type of device; use cpu, cuda or hip")
    kind = _present(_GPU_TYPES[device_type.lower()])
    if kind is None:
        raise EPFail(f"there is no {device_type} device: {missing_devices()}")
    return Device(kind, device_id)


def choose(providers: Sequence[Provider] | None, provider_options: Sequence[Options] | None, severity: int) -> Choice:
    """The first of the providers that has a device. Passing over a GPU for the CPU is never silent."""
    listed = [(item, {}) if isinstance(item, str) else item for item in providers or get_available_providers()]
    if providers and provider_options:
        if len(provider_options) != len(listed):
            raise ValueError("providers and provider_options must be equally long")
        listed = [(name, {**own, **(given or {})}) for (name, own), given in zip(listed, provider_options)]
    for position, (name, given) in enumerate(listed):
        kind = LiteDeviceType.LITE_CPU if name == CPU_PROVIDER else _present(_GPU_PROVIDERS.get(name, ()))
        if kind is None:
            continue
        passed_over = [name for name, _ in listed[:position]]
        if passed_over:
            warn_once(f"megenginelite uses {name}, as {_explain(passed_over)}")
        options = {str(key): str(value) for key, value in (given or {}).items()}
        _check_options(name, options, severity)
        return Choice(name, options, CPU if name == CPU_PROVIDER else Device(kind, int(options.get("device_id", 0))))
    raise EPFail(f"megenginelite cannot run: {_explain([name for name, _ in listed])}")


def _explain(absent: list[str]) -> str:
    reasons = f": {missing_devices()}" if any(name in _GPU_PROVIDERS for name in absent) else ""
    return f"it has no device for {', '.join(absent)}{reasons}"


def _check_options(provider: str, options: dict[str, str], severity: int) -> None:
    for key, value in options.items():
        if key in _REFUSED_OPTIONS and _is_on(value):
            raise refusal(f"{provider}'s option {key}")
        if key not in ("device_id", *_PRECISION_OPTIONS, *_REFUSED_OPTIONS):
            warn_ignored(f"{provider}'s option {key}", severity)
