"""Builds a release's own tests and examples against today's crates and library, and runs them.

Usage: test_released.py RELEASED_TREE      from the repository's root
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

OLD, BUILD = Path(sys.argv[1]), Path("target/debug").resolve()
COMMAND = BUILD / "megenginelite"
CRATES = ["megenginelite", "anyhow", "clap", "font8x8", "image", "pollster", "serde_json", "tempfile", "zip"]

# Prints each subcommand with each of its flags, and each value that the flag lists.
LIST_FLAGS = """
#![allow(dead_code)]
#[path = "src/args.rs"]
mod args;

fn main() {
    for command in <args::Args as clap::CommandFactory>::command().get_subcommands() {
        println!("{} Usage", command.get_name());
        for flag in command.get_arguments() {
            let values = flag.get_possible_values().into_iter().map(|value| value.get_name().to_owned());
            let names = [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))];
            let values = values.filter(|_| flag.get_action().takes_values());
            names.into_iter().flatten().chain(values).for_each(|word| println!("{} {word}", command.get_name()));
        }
    }
}
"""


def output(*command, **options):
    done = subprocess.run(command, check=False, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[:2]} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def externs():
    """The libraries that the workspace's own build has made."""
    messages = output("cargo", "build", "--workspace", "--all-targets", "--message-format=json").splitlines()
    artifacts = [message for message in map(json.loads, messages) if message["reason"] == "compiler-artifact"]
    libraries = {it["target"]["name"]: file for it in artifacts for file in it["filenames"] if file.endswith(".rlib")}
    return [f"--extern={name}={libraries[name]}" for name in CRATES]


def build(source, package, *flags):
    program = OLD / f"{source.stem}.program"
    variables = {"CARGO_MANIFEST_DIR": package, "CARGO_TARGET_TMPDIR": OLD, "CARGO_BIN_EXE_megenginelite": COMMAND}
    features = ['--cfg=feature="embedded"', '--cfg=feature="onnx"']
    command = ["rustc", source, "--edition=2024", "--cap-lints=allow", f"-Ldependency={BUILD}/deps", "-o", program]
    output(*command, *EXTERNS, *features, *flags, env=os.environ | variables | {"CARGO_PKG_NAME": "released"})
    return program


def rust_tests_pass():
    crate = OLD / "megenginelite"
    tests = [(source, crate) for source in sorted(crate.glob("tests/*.rs"))]
    assert tests
    for source, package in [*tests, (OLD / "tests/command.rs", OLD)]:
        print(source.name, output(build(source, package, "--test"), cwd=package).split("test result: ")[1].strip())


def rust_examples_run():
    build(OLD / "examples/detect/main.rs", OLD, "--emit=metadata")
    for name in ("infer", "chain"):
        assert "answer  2" in output(build(OLD / f"examples/{name}.rs", OLD))


def flags_remain():
    (OLD / "flags.rs").write_text(LIST_FLAGS)
    pairs = [line.split() for line in output(build(OLD / "flags.rs", OLD)).splitlines()]
    helps = {subcommand: output(COMMAND, subcommand, "--help") for subcommand in dict(pairs)}
    # The examples at the end of a page could mention a flag that is gone.
    words = {subcommand: re.findall(r"[\w-]+", page.partition("\nExample")[0]) for subcommand, page in helps.items()}
    lost = [f"{subcommand} {word}" for subcommand, word in pairs if word not in words[subcommand]]
    assert pairs and not lost, lost
    print(f"{len(pairs)} subcommands, flags and values remain")


def c_programs_run():
    declarations = "".join(header.read_text() for header in (OLD / "vendor/lite-c").glob("*.h"))
    declared = set(re.findall(r"LITE_API[^;(]*?(\w+)\(", declarations))
    exported = set(output("nm", "-D", "--defined-only", "-j", BUILD / "liblite_shared.so").split())
    assert declared and declared <= exported, declared - exported
    print(f"{len(declared)} C symbols remain")
    link = [f"-I{OLD}/vendor", f"-L{BUILD}", "-llite_shared", f"-Wl,-rpath,{BUILD}", "-pthread"]
    for source, model in [
        ("examples/c/infer.c", "examples/models/digits.mge"),
        ("runtime/shared/tests/abi.c", "megenginelite/tests/models/linear.mge"),
    ]:
        output("cc", OLD / source, *link, "-o", OLD / "c.program")
        output(OLD / "c.program", OLD / model)


def the_servers_tests_pass():
    """The release's server was a program of its own, which took the arguments that `serve` takes."""
    server = OLD / "serve"
    server.write_text(f'#!/bin/sh\nexec "{COMMAND}" serve "$@"\n')
    server.chmod(0o755)
    output(sys.executable, OLD / "examples/apps/serve/test_serve.py", server)
    flags = re.findall(r"#\[arg\(long.*\n *(\w+):", (OLD / "examples/apps/serve/src/main.rs").read_text())
    assert flags and set(flags) <= set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", output(server, "--help"), re.MULTILINE))
    print(f"the server's tests pass, and its {len(flags)} flags remain")


EXTERNS = externs()
c_programs_run()
flags_remain()
the_servers_tests_pass()
rust_examples_run()
rust_tests_pass()
