"""Write a small decoder for each way of writing a cache, with ONNX Runtime's logits over a greedy decoding.

Usage: decoders.py OUT_DIR      Needs: pip install onnx onnxruntime
Each folder gets model.onnx; the first step's prompt.npy, mask.npy (0 on padding) and cache.npy; logits.npy, which is
[steps, batch, vocabulary]; and appends.npy, which says whether the cache should grow in place.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

STEPS, PROMPT, ROOM, VOCABULARY = 256, 9, 272, 48
MODEL = """
<ir_version: 11, opset_import: ["": 24, "com.microsoft": 1]>
decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids,
         float[batch, HEADS, PAST, SIZE] past_key, float[batch, HEADS, PAST, SIZE] past_value INPUTS)
    => (float[batch, new, 48] logits, float[batch, HEADS, PRESENT, SIZE] present_key,
        float[batch, HEADS, PRESENT, SIZE] present_value)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] eight = {8},
     int64[1] sixteen = {16}, int64 first = {0}, int64 step = {1}, int64[4] by_head = {0, 0, -1, SIZE},
     int64[3] joined = {0, 0, -1}, int64[2] middle = {1, 2}, float nothing = {0}, float lowest = {-3.4e38}> {
    words = Gather(embedding, input_ids)
    places = Gather(positions, position_ids)
    x = Add(words, places)
    normed = RMSNormalization(x, gain)
    q = MatMul(normed, to_q)
    k = MatMul(normed, to_k)
    v = MatMul(normed, to_v)
    ATTENTION
    projected = MatMul(mixed, from_heads)
    attended = Add(x, projected)
    gate = MatMul(attended, to_gate)
    opening = Sigmoid(gate)
    up = MatMul(attended, to_up)
    hidden = Mul(opening, up)
    logits = MatMul(hidden, to_logits)
}
"""
# [batch, 1, new, total]: whether a key is no padding, and no later than the query.
VISIBLE = """
    total = Shape<start = 1>(attention_mask)
    count = Shape<start = 1>(input_ids)
    earlier = Sub(total, count)
    end = Squeeze(total)
    key_places = Range(first, end, step)
    own_places = Slice(key_places, earlier, total)
    query_places = Unsqueeze(own_places, one)
    is_earlier = LessOrEqual(key_places, query_places)
    is_token = Cast<to = 9>(attention_mask)
    is_key = Unsqueeze(is_token, middle)
    visible = And(is_earlier, is_key)
    bias = Where(visible, nothing, lowest)
"""
LENGTHS = """
    tokens = ReduceSum<keepdims = 0>(attention_mask, one)
    last = Sub(tokens, one)
    last32 = Cast<to = 6>(last)
    total = Shape<start = 1>(attention_mask)
    total32 = Cast<to = 6>(total)
"""


def by_head(name: str) -> str:
    return f"""
    {name}4 = Reshape({name}, by_head)
    {name}_heads = Transpose<perm = [0, 2, 1, 3]>({name}4)
    """


def rotated(name: str) -> str:
    return f"""{by_head(name)}
    {name}_low = Slice({name}_heads, zero, eight, three)
    {name}_high = Slice({name}_heads, eight, sixteen, three)
    {name}_negated = Neg({name}_high)
    {name}_turned = Concat<axis = -1>({name}_negated, {name}_low)
    {name}_cos = Mul({name}_heads, cos)
    {name}_sin = Mul({name}_turned, sin)
    {name}_rotated = Add({name}_cos, {name}_sin)
    """


# As transformers exports it. The one head of keys broadcasts to both heads of queries.
CONCAT = f"""{VISIBLE}
    some_angles = Gather(angles, position_ids)
    head_angles = Unsqueeze(some_angles, one)
    cos = Cos(head_angles)
    sin = Sin(head_angles)
    {rotated("q")}{rotated("k")}{by_head("v")}
    present_key = Concat<axis = 2>(past_key, k_rotated)
    present_value = Concat<axis = 2>(past_value, v_heads)
    keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
    scores = MatMul(q_rotated, keys)
    masked = Add(scores, bias)
    shares = Softmax(masked)
    heads = MatMul(shares, present_value)
    by_place = Transpose<perm = [0, 2, 1, 3]>(heads)
    mixed = Reshape(by_place, joined)
"""
ATTENTION = f"""{VISIBLE}
    mixed, present_key, present_value = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v, bias, past_key, past_value)
"""
GROUPED = f"""{LENGTHS}
    mixed, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1 OPTIONS>(
        q, k, v, past_key, past_value, last32, total32, cosines, sines)
"""
MULTI_HEAD = f"""{VISIBLE}
    mixed, present_key, present_value = com.microsoft.MultiHeadAttention<num_heads = 2>(
        q, k, v, , , bias, past_key, past_value)
"""
SCATTER = f"""{VISIBLE}{by_head("q")}{by_head("k")}{by_head("v")}
    batch = Shape<end = 1>(input_ids)
    starts = Expand(earlier, batch)
    present_key = TensorScatter(past_key, k_heads, starts)
    present_value = TensorScatter(past_value, v_heads, starts)
    keys = Slice(present_key, zero, total, two)
    values = Slice(present_value, zero, total, two)
    heads = Attention(q_heads, keys, values, bias)
    by_place = Transpose<perm = [0, 2, 1, 3]>(heads)
    mixed = Reshape(by_place, joined)
"""
# As optimum merges a decoder that has no cache with one that has.
MERGED = f"""{VISIBLE}
    mixed, present_key, present_value = If(use_cache_branch) <
        then_branch = later () => (m1, k1, v1) {{
            m1, k1, v1 = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v, bias, past_key, past_value)
        }},
        else_branch = prompt () => (m0, k_heads, v_heads) {{
            {by_head("k")}{by_head("v")}
            m0 = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v, bias)
        }}>
"""


@dataclass
class Decoder:
    attention: str
    key_heads: int = 1
    # Of each entry of the batch: positions before the prompt, or if negative after it.
    padding: tuple[int, ...] = (0,)
    has_fixed_cache: bool = False
    is_appended_to: bool = True
    # Those that rotate need heads of 16.
    head_size: int = 16
    hidden: int = 64

    def model(self) -> onnx.ModelProto:
        past, present = (str(ROOM),) * 2 if self.has_fixed_cache else ("past_length", "total")
        branch = ", bool[1] use_cache_branch" if "use_cache_branch" in self.attention else ""
        text = MODEL.replace("ATTENTION", self.attention).replace("INPUTS", branch)
        text = text.replace("HEADS", str(self.key_heads)).replace("PAST", past).replace("PRESENT", present)
        model, random = parser.parse_model(text.replace("SIZE", str(self.head_size))), np.random.default_rng(0)
        width, keys, hidden = 2 * self.head_size, self.key_heads * self.head_size, self.hidden
        shapes = {"embedding": (VOCABULARY, width), "positions": (ROOM, width), "gain": (width,)}
        shapes |= {"angles": (ROOM, 16), "cosines": (ROOM, 8), "sines": (ROOM, 8)}
        shapes |= {"to_q": (width, width), "to_k": (width, keys), "to_v": (width, keys), "from_heads": (width, width)}
        shapes |= {"to_gate": (width, hidden), "to_up": (width, hidden), "to_logits": (hidden, VOCABULARY)}
        for name in [name for name in shapes if name in text]:
            spread = shapes[name][0] ** -0.5 if name.startswith(("to_", "from_")) else 1
            weights = random.standard_normal(shapes[name], np.float32) * spread
            model.graph.initializer.append(numpy_helper.from_array(weights, name))
        return model

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model(), folder / "model.onnx")
        session, batch = onnxruntime.InferenceSession(folder / "model.onnx"), len(self.padding)
        tokens = np.random.default_rng(1).integers(VOCABULARY, size=(batch, PROMPT))
        mask = np.array([[padding <= at < PROMPT + padding for at in range(PROMPT)] for padding in self.padding], "i8")
        np.save(folder / "prompt.npy", tokens)
        np.save(folder / "mask.npy", mask)
        np.save(folder / "appends.npy", self.is_appended_to)
        keys = values = np.zeros(
            (batch, self.key_heads, ROOM if self.has_fixed_cache else 0, self.head_size), np.float32
        )
        np.save(folder / "cache.npy", keys)
        history = []
        for step in range(STEPS):
            positions = (mask.cumsum(1) - mask)[:, -tokens.shape[1] :]
            known = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions, "past_key": keys}
            known |= {"past_value": values, "use_cache_branch": np.array([step > 0])}
            logits, keys, values = session.run(None, {port.name: known[port.name] for port in session.get_inputs()})
            history.append(logits[:, -1])
            tokens, mask = logits[:, -1:].argmax(-1), np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
        np.save(folder / "logits.npy", np.stack(history))


DECODERS = {
    "concat": Decoder(CONCAT),
    "concat_padded": Decoder(CONCAT, key_heads=2, padding=(0, 3)),
    "attention": Decoder(ATTENTION, padding=(2, 0)),
    "merged": Decoder(MERGED),
    "grouped": Decoder(GROUPED.replace("OPTIONS", ", do_rotary = 1")),
    "grouped_window": Decoder(GROUPED.replace("OPTIONS", ", do_rotary = 1, local_window_size = 20")),
    "grouped_padded": Decoder(GROUPED.replace("OPTIONS", ", do_rotary = 1"), padding=(0, -3), is_appended_to=False),
    "multi_head": Decoder(MULTI_HEAD, key_heads=2),
    "tensor_scatter": Decoder(SCATTER, has_fixed_cache=True, is_appended_to=False),
}

if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)  # It warns at every step that it copies a fixed cache.
    for name, decoder in DECODERS.items():
        decoder.write(Path(sys.argv[1], name))
