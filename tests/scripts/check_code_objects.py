"""Check AMD code objects: hot kernels use no scratch memory, and products hold the instruction meant.

Usage: check_code_objects.py LLVM_BIN TARGET F16_INSTRUCTION BYTE_INSTRUCTION OBJECT...
"""

import re
import subprocess
import sys

HOT = re.compile(r"(gemm|gemv|\w+_attention|recurrence|depthwise|norm|softmax)_")


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main(llvm: str, target: str, for_f16: str, for_bytes: str, *objects: str) -> int:
    meant = {"gemm_f16_": for_f16, "tiled_attention_f16_": for_f16, "gemm_i8_": for_bytes, "gemm_u8_": for_bytes}
    faults, hot, products = [], 0, 0
    for path in objects:
        notes = output_of(f"{llvm}/llvm-readobj", "--notes", path)
        for name, scratch in re.findall(r"\.name:\s+(\w+)\s+\.private_segment_fixed_size:\s+(\d+)", notes):
            if HOT.match(name):
                hot += 1
                if int(scratch):
                    faults.append(f"{name} uses {scratch} bytes of scratch memory")
        listing = output_of(f"{llvm}/llvm-objdump", "-d", f"--mcpu={target}", path)
        _, *parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", listing, flags=re.MULTILINE)
        for name, code in zip(parts[::2], parts[1::2], strict=True):
            for instruction in (its for prefix, its in meant.items() if name.startswith(prefix)):
                products += 1
                if instruction not in code:
                    faults.append(f"{name} lacks {instruction}")
    print(f"{target}: {hot} hot kernels, {products} products, {len(faults)} faults", *faults, sep="\n  ")
    return int(bool(faults) or not hot or not products)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
