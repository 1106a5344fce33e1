"""Real applications, unchanged, on whichever package `import onnxruntime` gives.

Usage: python_apps.py run RESULTS.npz [--rounds N] [JOB...]      runs the jobs, and saves their results and times
       python_apps.py compare OURS.npz THEIRS.npz                fails unless the results agree, and prints the times

Run it once through `python -m megenginelite.onnxruntime`, and once where ONNX Runtime is installed.
Needs: rapidocr piper-tts huggingface_hub onnx
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# A job loads its models, and returns a function from a round's number to that round's results.
Job = Callable[[int], dict[str, Any]]

LINES = [
    "The harbour was empty by noon",
    "Invoice 20417 is due on 3 March",
    "Add red lentils and stir",
    "Platform 9 closes at midnight",
    "Rain is likely in the north tomorrow",
    "Keep this receipt",
    "Two tickets for the evening show",
]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def lines(round_: int, count: int) -> list[str]:
    return [LINES[(3 * round_ + line) % len(LINES)] for line in range(count)]


def ocr() -> Job:
    """Each round reads a picture of another size."""
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    reader = RapidOCR(params={"Global.log_level": "error"})

    def read(round_: int) -> dict[str, Any]:
        written = lines(round_, 2 + round_ % 4)
        picture = Image.new("RGB", (760 + 40 * round_, 740), "white")
        ImageDraw.Draw(picture).text((30, 40), "\n".join(written), "black", ImageFont.load_default(36), spacing=40)
        found = reader(picture)
        if list(found.txts) != written:
            raise ValueError(f"{written} was read as {found.txts}")
        return {"boxes": found.boxes, "scores": found.scores}

    return read


def speech() -> Job:
    """Each round says other sentences, with the voice's noise off so that the sound can be compared."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", VOICE + ending) for ending in ("", ".json")))

    def say(round_: int) -> dict[str, Any]:
        chunks = voice.synthesize(
            ", ".join(lines(round_, 1 + round_ % 3)), SynthesisConfig(noise_scale=0, noise_w_scale=0)
        )
        return {"sound": np.concatenate([chunk.audio_float_array for chunk in chunks])}

    return say


def digits() -> Job:
    """Each round is 1,000 runs of the layers of examples/models/digits.mge, as ONNX with random weights."""
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        digits (float[1, 1, 8, 8] image) => (float[1, 10] probabilities) {
            a = Conv<pads = [1, 1, 1, 1]>(image, w0, b0)  stem = Relu(a)
            b = Conv<pads = [1, 1, 1, 1]>(stem, w1, b1)   c = Relu(b)
            d = Conv<pads = [1, 1, 1, 1]>(c, w2, b2)      e = Add(stem, d)  f = Relu(e)
            g = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(f)
            h = Conv<pads = [1, 1, 1, 1]>(g, w3, b3)      i = Relu(h)
            j = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(i)
            k = Flatten(j)  scores = Gemm<transB = 1>(k, w4, b4)  probabilities = Softmax(scores)
        }""")
    random = np.random.default_rng(0)
    for layer, shape in enumerate([(16, 1, 3, 3), (16, 16, 3, 3), (16, 16, 3, 3), (32, 16, 3, 3), (10, 128)]):
        for name, sizes in ((f"w{layer}", shape), (f"b{layer}", shape[:1])):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(random.normal(0, 0.1, sizes).astype("f4"), name)
            )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {"image": random.random((1, 1, 8, 8), "f4")}
    return lambda _: {"probabilities": [session.run(None, feed)[0] for _ in range(1000)][-1]}


JOBS = {"ocr": ocr, "speech": speech, "digits": digits}


def run(names: list[str], rounds: int) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name in names:
        marks = [time.perf_counter()]
        job = JOBS[name]()
        for round_ in range(rounds):
            results |= {f"{name}.{round_}.{key}": value for key, value in job(round_).items()}
            marks.append(time.perf_counter())
        results[f"{name}.seconds"] = np.diff(marks)
    return results


def compare(ours: Any, theirs: Any) -> None:
    for key, expected in theirs.items():
        found = ours[key]
        if key.endswith(".seconds"):
            print(f"{key}: {found[0]:.2f} to load and run once, against {expected[0]:.2f}")
            if len(found) > 1:
                lead, least = expected[1:].sum() / found[1:].sum(), (expected[1:] / found[1:]).min()
                print(
                    f"  then {found[1:].mean():.4f} a round, against {expected[1:].mean():.4f}: {lead:.2f}x, least {least:.2f}x"
                )
        elif found.shape != expected.shape or not np.linalg.norm(found - expected) <= 1e-3 * np.linalg.norm(expected):
            raise SystemExit(f"{key} differs: {found} against {expected}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["run", "compare"])
    parser.add_argument("results")
    parser.add_argument("rest", nargs="*")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_intermixed_args()
    if args.action == "run":
        np.savez(args.results, **run(args.rest or list(JOBS), args.rounds))
    else:
        compare(np.load(args.results), np.load(args.rest[0]))


if __name__ == "__main__":
    main()
