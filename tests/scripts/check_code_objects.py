"""Check AMD code objects: hot kernels use no scratch memory, and f16 products hold the instruction meant.

Usage: check_code_objects.py LLVM_BIN TARGET INSTRUCTION OBJECT...
"""

import re
import subprocess
import sys

HOT = ("gemm_", "flash_attention_", "portable_attention_", "depthwise_", "norm_", "softmax_")
ON_THE_UNIT = ("gemm_f16_", "flash_attention_f16_")


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main(llvm: str, target: str, instruction: str, *objects: str) -> int:
    faults, hot, products = [], 0, 0
    for path in objects:
        notes = output_of(f"{llvm}/llvm-readobj", "--notes", path)
        for name, scratch in re.findall(r"\.name:\s+(\w+)\s+\.private_segment_fixed_size:\s+(\d+)", notes):
            if name.startswith(HOT):
                hot += 1
                if int(scratch):
                    faults.append(f"{name} uses {scratch} bytes of scratch memory")
        listing = output_of(f"{llvm}/llvm-objdump", "-d", f"--mcpu={target}", path)
        _, *parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", listing, flags=re.MULTILINE)
        for name, code in zip(parts[::2], parts[1::2], strict=True):
            if name.startswith(ON_THE_UNIT):
                products += 1
                if instruction not in code:
                    faults.append(f"{name} lacks {instruction}")
    print(f"{target}: {hot} hot kernels, {products} f16 products, {len(faults)} faults", *faults, sep="\n  ")
    return int(bool(faults) or not hot or not products)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
