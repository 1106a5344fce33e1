"""Settings of the whole process."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, c_size_t, c_uint8, c_void_p
from typing import Any

import numpy as np

from . import _native
from .base import Path, c_path, lite, query
from .struct import LiteBackend, encode

LiteDecryptionFunc = CFUNCTYPE(c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p)

# The library calls a cipher for as long as the process lives.
_ciphers: list[object] = []


def decryption_func(func: Callable[[np.ndarray, np.ndarray, np.ndarray | None], int]) -> Any:
    """Makes a cipher of `func(encrypted, key, out)`, which returns the plain text's size and fills `out` unless None."""

    def bytes_at(address: int | None, size: int) -> np.ndarray:
        return np.asarray((c_uint8 * size).from_address(address or 0))

    def decrypt(source: int, source_size: int, key: int, key_size: int, target: int | None) -> int:
        given = bytes_at(source, source_size).copy(), bytes_at(key, key_size).copy()
        try:
            size = int(func(*given, None))
            if target:
                plain = np.zeros(size, np.uint8)
                size = int(func(*given, plain))
                bytes_at(target, plain.size)[:] = plain
        except Exception:  # noqa: BLE001
            # It cannot pass through C. With no plain text, loading fails.
            traceback.print_exc()
            return 0
        return size

    return LiteDecryptionFunc(decrypt)


class LiteGlobal:
    """What concerns TensorRT and NPUs raises `LiteError`: only MegEngine's own library drives them."""

    @staticmethod
    def get_device_count(device_type: int) -> int:
        return query(lite.get_device_count, c_size_t, device_type)

    @staticmethod
    def register_decryption_and_key(decryption_name: str, decryption_func: Any, key: Iterable[int]) -> None:
        """Adds a cipher, which `decryption_func` made."""
        _ciphers.append(decryption_func)
        data = bytes(list(key))
        lite.register_decryption_and_key(encode(decryption_name), decryption_func, data, len(data))

    @staticmethod
    def update_decryption_key(decryption_name: str, key: Iterable[int]) -> None:
        data = bytes(list(key))
        lite.update_decryption_or_key(encode(decryption_name), None, data, len(data))

    @staticmethod
    def set_persistent_cache(path: Path, always_sync: bool = False) -> None:
        """Reads the GPU tuner's choices from a file. With `always_sync`, new ones are written back."""
        _native.log_to_stderr()
        lite.set_persistent_cache(c_path(path), always_sync)

    @staticmethod
    def dump_persistent_cache(path: Path) -> None:
        lite.dump_persistent_cache(c_path(path))

    @staticmethod
    def try_coalesce_all_free_memory() -> None:
        lite.try_coalesce_all_free_memory()

    @staticmethod
    def set_loader_lib_path(path: Path) -> None:
        lite.set_loader_lib_path(c_path(path))

    @staticmethod
    def set_tensorrt_cache(path: Path) -> None:
        lite.set_tensor_rt_cache(c_path(path))

    @staticmethod
    def dump_tensorrt_cache() -> None:
        lite.dump_tensor_rt_cache()

    @staticmethod
    def register_memory_pair(
        vir_ptr: c_void_p, phy_ptr: c_void_p, length: int, device: int, backend: int = LiteBackend.LITE_DEFAULT
    ) -> None:
        lite.register_memory_pair(vir_ptr, phy_ptr, length, device, backend)

    @staticmethod
    def clear_memory_pair(
        vir_ptr: c_void_p, phy_ptr: c_void_p, device: int, backend: int = LiteBackend.LITE_DEFAULT
    ) -> None:
        lite.clear_memory_pair(vir_ptr, phy_ptr, device, backend)

    @staticmethod
    def lookup_physic_ptr(vir_ptr: c_void_p, device: int, backend: int = LiteBackend.LITE_DEFAULT) -> c_void_p:
        return c_void_p(query(lambda result: lite.lookup_physic_ptr(vir_ptr, result, device, backend), c_void_p))
