"""Encoders for Lite's ciphers and its packed form."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import flatbuffers
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from oracle import (
    RNG,
)

MASK64 = 2**64 - 1
RC4_HASH_KEY, RC4_CIPHER_KEY = 0x686B66676A65696C, 0x7A7B7D78797E7F7C


def aes(data: bytes) -> bytes:
    iv, pad = RNG.bytes(16), 16 - len(data) % 16
    cipher = Cipher(algorithms.AES(bytes(range(32))), modes.CBC(iv)).encryptor()
    return iv + cipher.update(data + bytes([pad]) * pad) + struct.pack(">Q", len(data))


def rc4_plus(key: int, words: int) -> np.ndarray:
    """The first `words` 64-bit words of the RC4+ key stream that Lite uses."""

    def stream() -> Iterator[int]:
        box, j = list(range(256)), 0
        for i, k in enumerate(key.to_bytes(8, "little") * 32):
            j = (j + box[i] + k) % 256
            box[i], box[j] = box[j], box[i]
        j = 0
        for i in (n % 256 for n in count(1)):
            j = (j + box[i]) % 256
            box[i], box[j] = box[j], box[i]
            t = box[(i << 5 ^ j >> 3) % 256] + box[(j << 5 ^ i >> 3) % 256]
            yield (box[(box[i] + box[j]) % 256] + box[t % 256 ^ 0xAA]) % 256 ^ box[(j + box[i]) % 256]

    rest = islice(stream(), 768, None)
    skip = next(rest)
    return np.frombuffer(bytes(islice(rest, skip, skip + 8 * words)), "<u8")


def fast_hash(words: np.ndarray) -> int:
    state = RC4_HASH_KEY
    for word in words.tolist():
        word = (word ^ word >> 23) * 0x2127599BF4325C37 & MASK64
        state = (state ^ word ^ word >> 47) * 0x880355F21E6D1965 & MASK64
    return state


def rc4(data: bytes, simple: bool = False) -> bytes:
    words = np.frombuffer(data + bytes(-len(data) % 8), "<u8")
    outer = rc4_plus(RC4_CIPHER_KEY, len(words) + 1)
    inner = words if simple else words ^ rc4_plus(fast_hash(words), len(words))
    body = inner ^ outer[:-1]
    tail = fast_hash(body) if simple else fast_hash(words) ^ fast_hash(inner) ^ int(outer[-1])
    return body.tobytes() + struct.pack("<Q", tail)


CIPHERS: dict[str, Callable[[bytes], bytes]] = {
    "NONE": bytes,
    "AES_default": aes,
    "RC4_default": rc4,
    "SIMPLE_FAST_RC4_default": partial(rc4, simple=True),
}


def pack(model: bytes, info: dict[str, Any], model_cipher: str = "NONE", info_cipher: str = "NONE") -> bytes:
    builder = flatbuffers.Builder()

    def table(*fields: int) -> int:
        builder.StartObject(len(fields))
        for slot, offset in enumerate(fields):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    header = table(*map(builder.CreateString, (info["name"], info_cipher, "LITE_default", model_cipher)))
    blobs = (CIPHERS[info_cipher](json.dumps(info).encode()), CIPHERS[model_cipher](model))
    entry = table(header, *(table(builder.CreateByteVector(blob)) for blob in blobs))
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(entry)
    builder.Finish(table(builder.EndVector()))
    return b"packed_model" + builder.Output()
