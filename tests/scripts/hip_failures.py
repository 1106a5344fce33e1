"""Make each HIP call of a command fail in turn, on the stand-in. Each must give an error and leak nothing.

Usage: hip_failures.py STANDIN COMMAND...
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# These happen while something is dropped, where no error can be returned.
RELEASES = ("Free", "Destroy", "DestroyProgram", "Unload")


def attempt(failing_call: int, cache: str | None) -> tuple[subprocess.CompletedProcess[str], dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report")
        environment = os.environ | {
            "MEGENGINELITE_HIP_LIBRARY": sys.argv[1],
            "MEGENGINELITE_CACHE_DIR": cache or scratch,
            "HIP_STANDIN_FAIL_AT": str(failing_call),
            "HIP_STANDIN_REPORT": str(report),
        }
        done = subprocess.run(sys.argv[2:], env=environment, capture_output=True, text=True, timeout=60, check=False)
        return done, json.loads(report.read_text().splitlines()[-1]) if report.exists() else {}


def fault(done: subprocess.CompletedProcess[str], report: dict[str, Any], expected: str) -> str | None:
    if done.returncode not in (0, 1) or "panicked" in done.stderr or not report:
        return f"crashed with status {done.returncode}"
    if any(report["live"].values()) or report["misuses"]:
        return f"left {report['live']} after {report['misuses']} misuses"
    if done.returncode == 1:
        return None if "error" in done.stderr else "gave no message"
    if done.stdout != expected:
        return "gave a wrong answer"
    return None


def main() -> int:
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(2) as pool:
        attempt(0, cache)
        good, report = attempt(0, cache)
        if good.returncode or fault(good, report, good.stdout):
            sys.exit(f"the command fails with nothing injected: {good.stderr} {report}")
        results = list(pool.map(lambda call: attempt(call, cache), range(1, report["total_calls"] + 1)))
    faults = 0
    for call, (done, report) in enumerate(results, 1):
        if what := fault(done, report, good.stdout):
            faults += 1
            print(f"with call {call} ({report.get('failed')}) failing, it {what}: {done.stderr.strip()}")
    survived = [report["failed"] for done, report in results if done.returncode == 0]
    print(f"{len(results)} calls made to fail, {faults} faults; still right after {sorted(survived)}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
