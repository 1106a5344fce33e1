"""Make each HIP call fail in turn, on the stand-in. The command must report it, and leak nothing.

Usage: test_hip_failures.py BUILD_FOLDER
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

MODELS = Path(__file__).parents[2] / "examples/models"
# Releases happen while something is dropped, where no error can be returned.
RELEASES = ("Free", "Destroy", "DestroyProgram", "Unload")


class Failures(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def attempt(self, arguments, failing_call, cache):
        build, report = Path(sys.argv[1]), self.scratch / "report"
        report.write_text("")
        environment = os.environ | {
            "MEGENGINELITE_HIP_LIBRARY": str(build / "libhip_standin.so"),
            "MEGENGINELITE_CACHE_DIR": str(self.scratch / cache),
            "HIP_STANDIN_FAIL_AT": str(failing_call),
            "HIP_STANDIN_REPORT": str(report),
        }
        command = [build / "megenginelite", *arguments, MODELS / "digits.mge", "--device", "hip:0"]
        command += ["--input", MODELS / "digit.png"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)
        self.assertIn(done.returncode, (0, 1), f"call {failing_call}: {done.stderr}")
        return done, json.loads(report.read_text())

    def fail_each_call(self, arguments, last=None, cached=True):
        """Stops after the function named `last` has failed, or else when no call is left."""
        good, _ = self.attempt(arguments, 0, "cache")
        self.assertEqual(good.returncode, 0, good.stderr)
        for call in itertools.count(1):
            done, report = self.attempt(arguments, call, "cache" if cached else f"empty{call}")
            function = report["failed"]
            with self.subTest(call=call, function=function, stderr=done.stderr):
                self.assertFalse(any(report["live"].values()) or report["misuses"], report)
                self.assertNotIn("panicked", done.stderr)
                if function and not function.endswith(RELEASES):
                    self.assertRegex(done.stderr, "error: " if done.returncode else "warning: .*" + function)
                if done.returncode == 0 and arguments[0] == "run":
                    self.assertEqual(done.stdout, good.stdout)
            if function in (last, None):
                self.assertEqual(function, last)
                print(f"{' '.join(arguments)}: {call - (last is None)} calls made to fail")
                return

    def test_while_compiling(self):
        self.fail_each_call(["run"], last="hipModuleLoadData", cached=False)

    def test_in_a_run_and_its_profile(self):
        self.fail_each_call(["run", "--profile", os.devnull])

    def test_while_capturing_a_graph(self):
        self.fail_each_call(["bench", "--runs", "1", "--resident"], last="hipGraphLaunch")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
