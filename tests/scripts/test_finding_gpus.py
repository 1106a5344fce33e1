"""Which GPU and which compiler the command takes, on the HIP stand-in and on mocks of NVIDIA's libraries.

Usage: test_finding_gpus.py BUILD_FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(sys.argv[1]).resolve()
MODEL = ROOT / "examples/models/digits.mge"
STANDIN = BUILD / "libhip_standin.so"

DRIVER = """
int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGetAttribute(int* value, int which) { return *value = which == 75 ? ARCH / 10 : which == 76 ? 0 : 80, 0; }
"""
# Every compilation fails, with a log that says who tried, and whether its companion was loaded by then.
NVRTC = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static const int known[] = {ARCHS};
int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = sizeof known / sizeof(int), 0; }
int nvrtcGetSupportedArchs(int* out) { return memcpy(out, known, sizeof known), 0; }
int nvrtcCompileProgram() { return 6; }
int nvrtcGetProgramLogSize(void* program, size_t* bytes) { return *bytes = 64, 0; }
int nvrtcGetProgramLog(void* program, char* log) {
    return sprintf(log, "error in mock %d%s", MAJOR, getenv("BUILTINS") ? " with builtins" : ""), 0;
}
"""
BUILTINS = """
#include <stdlib.h>
__attribute__((constructor)) static void loaded(void) { setenv("BUILTINS", "1", 1); }
"""
KNOWN = {11: "70, 90", 12: "70, 90, 120", 13: "90, 120"}


class FindingGpus(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = {
            "PATH": os.environ["PATH"],
            "MEGENGINELITE_CACHE_DIR": self.scratch / "cache",
            "MEGENGINELITE_HIP_LIBRARY": STANDIN,
            "HIP_STANDIN_TARGETS": "",
            "CUDA_VISIBLE_DEVICES": "",
        }

    def mock(self, path, source, header=None, **macros):
        """The header's other functions do nothing, and succeed."""
        names = re.findall(r"^[\w *]+ (\w+)\(", (ROOT / "vendor" / header).read_text(), re.MULTILINE) if header else []
        source += "".join(f"long {name}() {{ return 0; }}\n" for name in names if f" {name}(" not in source)
        path = self.scratch / path
        path.parent.mkdir(parents=True, exist_ok=True)
        definitions = [f"-D{name}={value}" for name, value in macros.items()]
        subprocess.run(
            ["cc", "-shared", "-fPIC", *definitions, "-xc", "-", "-o", path], input=source.encode(), check=True
        )

    def nvidia_card(self, arch, driver):
        self.mock("driver/libcuda.so.1", DRIVER, "cuda.h", ARCH=arch, VERSION=driver * 1000)
        self.environment["LD_LIBRARY_PATH"] = self.scratch / "driver"

    def nvrtc(self, major, folder="cuda/lib64"):
        name = f"libnvrtc.so.{'11.2' if major == 11 else major}"
        self.mock(f"{folder}/{name}", NVRTC, "nvrtc.h", MAJOR=major, ARCHS=KNOWN[major])
        self.environment["CUDA_PATH"] = self.scratch / "cuda"

    def command(self, *arguments, **variables):
        command, environment = [BUILD / "megenginelite", *arguments], self.environment | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)

    def auto(self, **variables):
        """What `auto` says. No test has this name, so nothing is compiled."""
        return self.command("selftest", "--filter", "?", **variables).stderr

    def run_model(self, *arguments, **variables):
        done = self.command("run", MODEL, "--input", MODEL.with_name("digit.png"), *arguments, **variables)
        done.stderr = re.sub(r".*(this is a debug build|the picture becomes).*\n", "", done.stderr)
        return done

    def test_with_no_gpu_auto_says_one_short_line(self):
        absent = {"MEGENGINELITE_HIP_LIBRARY": self.scratch / "absent.so"}
        self.assertRegex(self.run_model(**absent).stderr, r"\Ausing cpu.{,70}\n\Z")
        self.assertIn("absent.so", self.command("devices", **absent).stdout)

    def test_a_card_comes_before_an_integrated_gpu(self):
        for pose in ["5", "6"]:
            for targets, chosen in [("gfx1030/integrated,gfx1030", 1), ("gfx1036,gfx906", 1), ("gfx1036", 0)]:
                with self.subTest(pose=pose, targets=targets):
                    self.assertIn(f"using hip:{chosen}", self.auto(HIP_STANDIN_TARGETS=targets, HIP_STANDIN_POSE=pose))
        listed = self.command("devices", HIP_STANDIN_TARGETS="gfx1036,gfx906").stdout
        self.assertLess(listed.index("hip:1"), listed.index("hip:0"))
        self.nvidia_card(90, driver=12)
        self.nvrtc(12)
        self.assertIn("using cuda:0", self.auto(HIP_STANDIN_TARGETS="gfx1036"))
        self.assertIn("using hip:0", self.auto(HIP_STANDIN_TARGETS="gfx906"))

    def test_a_gpu_without_a_compiler_is_passed_over(self):
        self.environment |= {"HIP_STANDIN_TARGETS": "gfx906", "MEGENGINELITE_HIPRTC_LIBRARY": self.scratch / "absent"}
        self.nvidia_card(90, driver=12)
        self.nvrtc(12)
        self.assertRegex(self.auto(), r"not using hip:0.*hiprtc.*; install .*\nusing cuda:0")
        done = self.run_model(MEGENGINELITE_NVRTC_LIBRARY=self.scratch / "absent")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertRegex(done.stderr, r"not using cuda:0.*pip install nvidia-cuda-nvrtc-cu12.*\nusing cpu")
        self.assertRegex(self.command("devices").stdout, "hip:0 cannot run models: .*install")
        self.assertRegex(self.run_model("--device", "hip:0").stderr, "error: .*hiprtc.*install")

    def test_the_newest_core_folder_of_rocm_is_found(self):
        for version in ["7.9", "7.10"]:
            folder = self.scratch / f"rocm/core-{version}/lib"
            folder.mkdir(parents=True)
            shutil.copy(STANDIN, folder / "libamdhip64.so.7")
        listed = self.command("devices", MEGENGINELITE_HIP_LIBRARY="", ROCM_PATH=self.scratch / "rocm").stdout
        self.assertIn("core-7.10/lib/libamdhip64.so.7 finds no GPU", listed)

    def test_nvrtc_suits_the_card_and_the_driver(self):
        for major in KNOWN:
            self.nvrtc(major)
        for arch, driver, chosen in [(90, 13, 13), (70, 13, 12), (90, 12, 12), (90, 11, 11), (120, 12, 12)]:
            with self.subTest(arch=arch, driver=driver):
                self.nvidia_card(arch, driver)
                self.assertIn(f"error in mock {chosen}", self.run_model("--device", "cuda:0").stderr)
        old = self.run_model(MEGENGINELITE_NVRTC_LIBRARY=self.scratch / "cuda/lib64/libnvrtc.so.11.2")
        self.assertRegex(old.stderr, r"version 11.0 does not know sm_120.*\nusing cpu")

    def test_compiling_ahead_is_not_bound_by_this_driver(self):
        self.nvidia_card(90, driver=11)
        self.nvrtc(13)
        self.assertIn("error in mock 13", self.command("compile", MODEL, "--target", "sm_120").stderr)

    def test_the_windows_wheel_is_found_and_its_builtins_are_loaded(self):
        folder = "venv/Lib/site-packages/nvidia/cu13/bin/x86_64"
        self.nvrtc(13, folder)
        self.mock(f"{folder}/nvrtc-builtins64_130.dll", BUILTINS)
        done = self.command("compile", MODEL, "--target", "sm_90", VIRTUAL_ENV=self.scratch / "venv")
        self.assertIn("error in mock 13 with builtins", done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
