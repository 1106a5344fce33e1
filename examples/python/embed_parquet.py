"""Embed the sentences in a folder of Parquet files, on every machine of a Ray cluster.

    python examples/python/embed_parquet.py sentences/ embedded/ --column text --workers 4

With RAY_ADDRESS set it joins that cluster, whose nodes must all reach both folders; otherwise it starts one here.
Ray Data splits the work, restarts a worker that dies, and repeats only the batches that were lost.

Needs, on every node: megenginelite-hip 'ray[data]' 'tokenizers>=1' huggingface_hub
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray
from huggingface_hub import snapshot_download
from megenginelite.onnxruntime import InferenceSession, SessionOptions
from tokenizers import Padding, Tokenizer, Truncation

MODEL_FILES = ["onnx/model.onnx", "tokenizer.json"]
MAX_TOKENS = 256


class Embedder:
    """Ray makes one in each worker. It takes the GPU that Ray gave that worker, or else the CPU."""

    def __init__(self, model: str, column: str, threads: int, use_gpu: bool) -> None:
        folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=MODEL_FILES))
        options = SessionOptions()
        options.intra_op_num_threads = threads
        # CUDA's name also selects an AMD GPU.
        providers = ["CUDAExecutionProvider" if use_gpu else "CPUExecutionProvider"]
        self.session = InferenceSession(folder / MODEL_FILES[0], options, providers)
        self.tokenizer = Tokenizer.from_file(str(folder / MODEL_FILES[1])).compile()
        self.column = column

    def __call__(self, rows: pa.Table) -> pa.Table:
        """Adds the column `embedding`: the mean of each sentence's tokens, of length 1. No text counts as empty."""
        texts = [text or "" for text in rows[self.column].to_pylist()]
        sentences = self.tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(MAX_TOKENS))
        mask = np.array([sentence.attention_mask for sentence in sentences])
        feed = {
            "input_ids": np.array([sentence.ids for sentence in sentences]),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
        }
        tokens = self.session.run(None, {port.name: feed[port.name] for port in self.session.get_inputs()})[0]
        sums = np.einsum("btc,bt->bc", tokens, mask.astype(tokens.dtype))
        vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return rows.append_column("embedding", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a folder of Parquet files, or its URL")
    parser.add_argument("target", help="a new folder for the same rows with their embeddings")
    parser.add_argument("--column", default="text")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="on the Hugging Face hub, or a folder")
    parser.add_argument("--workers", type=int, default=1, help="how many networks run at once")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads for each worker")
    parser.add_argument("--gpus", type=float, default=0, help="GPUs for each worker: 0, 1, or a share of one")
    parser.add_argument("--batch", type=int, default=32, help="sentences in each run")
    parser.add_argument("--block", type=int, default=2048, help="sentences that a worker is handed at a time")
    args = parser.parse_args()

    # Ray sizes blocks by their bytes, which would hand one worker a million sentences.
    sentences = ray.data.read_parquet(args.source).repartition(target_num_rows_per_block=args.block)
    embedded = sentences.map_batches(
        Embedder,
        fn_constructor_args=(args.model, args.column, args.threads, args.gpus > 0),
        compute=ray.data.ActorPoolStrategy(size=args.workers),
        num_cpus=args.threads,
        num_gpus=args.gpus,
        batch_size=args.batch,
        batch_format="pyarrow",
    )
    # Adding to an earlier run's files would give each row twice.
    embedded.write_parquet(args.target, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
