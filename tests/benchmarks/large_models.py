"""Models with random weights, left on disk. It needs Linux, 17 GB of disk and half an hour."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report

TOKENS = 1024
# As TinyLlama and Llama 3 are: layers, width, MLP, heads, KV heads, vocabulary.
SMALL, LARGE = (22, 2048, 5632, 32, 4, 32_000), (32, 4096, 14_336, 32, 8, 128_256)
_MEMTUI = "import sys; from memtui.cli.main import main; main()"
_HELD = f"from memtui.sources.models import loading; loading.MOST_HELD = 10**12; {_MEMTUI}"
_PLAN = "--engine llama.cpp --key-format q4_0 --value-format q4_0"


def _shapes(layers, width, inner, heads, kv_heads, vocabulary):
    """The tensors of each shard."""
    ends = dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    yield ends | {"model.norm": (width,)}
    cached = width // heads * kv_heads
    own = {f"self_attn.{n}_proj": (cached if n in "kv" else width, width) for n in "qkvo"}
    own |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (inner, width))
    own |= {"mlp.down_proj": (width, inner)}
    own |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    for number in range(layers):
        yield {f"model.layers.{number}.{name}": shape for name, shape in own.items()}


def write_safetensors(folder, sizes, seed=0):
    import torch
    from safetensors.torch import save_file

    names = "num_hidden_layers hidden_size intermediate_size num_attention_heads"
    config = dict(zip([*names.split(), "num_key_value_heads", "vocab_size"], sizes, strict=True))
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    torch.manual_seed(seed)
    for number, shapes in enumerate(_shapes(*sizes), 1):
        tensors = {
            f"{name}.weight": torch.rand(shape, dtype=torch.bfloat16).sub_(0.5).mul_(0.07)
            if len(shape) > 1
            else torch.ones(shape, dtype=torch.bfloat16)
            for name, shape in shapes.items()
        }
        save_file(tensors, folder / f"model-{number:05}-of-{sizes[0] + 1:05}.safetensors")
    return folder


def write_gguf(folder, sizes):
    """Every matrix is Q4_K: random levels, with scales that centre them on 0."""
    import gguf

    import gguf_models

    writer = gguf.GGUFWriter(folder / "model.gguf", "llama", use_temp_file=True)
    keys = "block_count embedding_length feed_forward_length attention.head_count"
    for key, size in zip([*keys.split(), "attention.head_count_kv"], sizes, strict=False):
        writer.add_uint32(f"llama.{key}", size)
    writer.add_context_length(8192)
    writer.add_layer_norm_rms_eps(1e-5)
    names, rng = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes[0]), np.random.default_rng(0)
    scales = np.float16([0.004, 0.03]).tobytes() + bytes([1] * 8 + [17] * 4)
    for shapes in _shapes(*sizes):
        for name, shape in shapes.items():
            name = f"{names.get_name(name)}.weight"
            if len(shape) == 1:
                writer.add_tensor(name, np.ones(shape, np.float32))
                continue
            blocks = rng.integers(256, size=(shape[0], shape[1] // 256, 144), dtype=np.uint8)
            blocks[..., :16] = list(scales)
            kind = gguf.GGMLQuantizationType.Q4_K
            writer.add_tensor(name, blocks.reshape(shape[0], -1), raw_dtype=kind)
    gguf_models.finish(writer)
    return folder / "model.gguf"


def measured(script, words):
    """Seconds, and the most anonymous memory in GB. Mapped files can be dropped, and are not it."""
    start, most = time.perf_counter(), 0
    command = [sys.executable, "-c", script, *words.split(), "--json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if found := re.search(
                r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                most = max(most, int(found[1]))
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, most * 1024 / 1e9


def _one_model(name, sizes, write, limit, commands):
    with tempfile.TemporaryDirectory() as folder:
        source, ids = write(Path(folder), sizes), Path(folder, "ids")
        half = np.random.default_rng(0).integers(3, 30_000, TOKENS // 2).tolist()
        ids.write_text(" ".join(map(str, 2 * half)))
        for command in commands:
            words, work = f"{command} {source} --ids {ids}", f"{command.split()[0]}, {name}"
            seconds, memory = measured(_MEMTUI, words)
            report.target(work, f"{memory:.2f} GB, {seconds:.0f} s", f"{limit} GB", memory < limit)
            if sizes is SMALL:
                held, memory = measured(_HELD, words)
                report.target(
                    f"against {held:.0f} s and {memory:.1f} GB, held in memory",
                    f"{seconds / held:.2f}×",
                    "1.3×",
                    seconds <= 1.3 * held,
                )


def run():
    report.targets()
    cache = f"cache {_PLAN}"
    _one_model("1.1B in bfloat16", SMALL, write_safetensors, 1.5, [cache, "heads", "ask"])
    _one_model("1.1B in Q4_K", SMALL, write_gguf, 1.5, [cache])
    _one_model("8B in bfloat16", LARGE, write_safetensors, 6, [cache])
    _one_model("8B in Q4_K", LARGE, write_gguf, 6, [cache])
