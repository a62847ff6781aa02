"""The number formats, by the packages that define them. It imports nothing of memtui's."""

import gguf
import ml_dtypes
import numpy as np

FLOATS = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
}
BLOCKED = ("q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4")


@np.errstate(all="ignore")
def rounded(rows, name):
    if name in BLOCKED:
        kind = gguf.GGMLQuantizationType[name.upper()]
        return gguf.dequantize(gguf.quantize(rows, kind), kind)
    if name == "sign":
        mean = np.abs(rows).cumsum(axis=-1)[..., -1:] / np.float32(rows.shape[-1])
        return np.copysign(mean.astype(np.float16).astype(np.float32), rows)
    limit = float(ml_dtypes.finfo(FLOATS[name]).max) if name.startswith("fp8") else np.inf
    return rows.clip(-limit, limit).astype(FLOATS[name]).astype(np.float32)


def rounded_in_cache(vectors, name, rotation=0, order=slice(None)):
    """After an engine's channel order and its rotation of blocks, which are then undone."""
    if name == "f16":
        return vectors.astype("f2").astype(float)
    hadamard = np.ones((1, 1))
    while len(hadamard) < rotation:
        hadamard = np.kron([[1, 1], [1, -1]], hadamard) / np.sqrt(2)
    turn = np.eye(vectors.shape[-1])[:, order]
    turn = turn @ np.kron(np.eye(len(turn) // len(hadamard)), hadamard)
    return rounded((vectors @ turn).astype("f4"), name) @ turn.T
