"""`cache` beside the real llama-perplexity, which must be on the PATH, and beside a bare script."""

import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np

import memtui
from benchmarks import report
from memtui.commands.cache.trial import PASSAGE
from memtui.commands.check import answer as selfcheck
from memtui.sources.models.opening import open_source

MODEL, TOKENS = "hf:HuggingFaceTB/SmolLM2-135M-Instruct", 1024
FORMATS = ("q5_1", "q5_0", "q4_1", "q4_0")
TEXTS = {"the passage": PASSAGE.read_text(), "Python's textwrap.py": inspect.getsource(textwrap)}
_BARE = """
import sys, torch, transformers
folder, passage, passes = sys.argv[1:]
ids = transformers.AutoTokenizer.from_pretrained(folder)(open(passage).read())["input_ids"]
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
with torch.inference_mode():
    for _ in range(int(passes)):
        model(torch.tensor([ids[:1024]]), use_cache=False)
"""


def _perplexity(model, text, flags, chunks):
    import gguf_models

    sizes = f"-c {TOKENS} -b {TOKENS} -t {selfcheck.machine()['threads']}"
    return gguf_models.perplexity(model, text, f"{sizes} {flags}", chunks)


def _engines_kl(model, text, flags, chunks):
    printed = _perplexity(model, text, f"--kl-divergence {flags}", chunks)
    return map(float, re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", printed).groups())


def _against_the_engine(model, name):
    """On every whole chunk of the text. On one chunk of code, chance alone is 15%."""
    source, text = open_source(model), model.with_name("text.txt")
    ids = source.files.encode(TEXTS[name])
    chunks = np.reshape(ids[: len(ids) // TOKENS * TOKENS], (-1, TOKENS))
    text.write_text(TEXTS[name] * 2)  # it wants at least two chunks
    _perplexity(model, text, "-fa on", len(chunks))
    assert np.array_equal(
        np.fromfile(text.with_name("base"), "i4", chunks.size, offset=20), chunks.flat
    )
    for kind in FORMATS:
        rows = [memtui.cache(source, ids=c, key_format=kind, value_format=kind)[0] for c in chunks]
        ours = np.mean([row.kl for row in rows])
        error = np.linalg.norm([row.kl_se for row in rows]) / len(rows)
        kl, se = _engines_kl(model, text, rows[0].flags, len(chunks))
        report.target(
            f"KL of {kind}, on {chunks.size:,} tokens of {name}",
            f"{ours:.4f} ± {error:.4f} against {kl:.4f} ± {se:.4f}, {ours / kl - 1:+.0%}",
            "20%",
            abs(ours / kl - 1) <= 0.2,
        )


def _weights_alone(exact, quantised):
    (text := exact.with_name("text.txt")).write_text(PASSAGE.read_text() * 2)
    _perplexity(exact, text, "-fa on", 1)
    kl, _ = _engines_kl(quantised, text, "-fa on", 1)
    report.row("the engine's KL of Q4_K_M weights from f16's", f"{kl:.3f}", "", "")


def _timed(words):
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *map(str, words)], stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, printed


def _speed(folder, quantised, options):
    """The best of five each, in turns."""
    ours = ["-m", "memtui", "cache", "--engine", "llama.cpp", "--json", *options.split()]
    times, passes = [], []
    for _ in range(5):
        runs = [_timed([*ours, source]) for source in (folder, quantised)]
        rows = [json.loads(printed)["rows"] for _, printed in runs]
        passes = [1 + sum(row["kl"] is not None for row in each) for each in rows]
        runs.append(_timed(["-c", _BARE, folder, PASSAGE, passes[0]]))
        times.append([seconds for seconds, _ in runs])
    plain, packed, bare = np.min(times, axis=0)
    report.target(
        f"{options or 'no options'}, in {passes[0]} passes, against a bare script's {bare:.1f} s",
        f"{plain:.1f} s, {plain / bare:.2f}×",
        "1.25×",
        plain <= 1.25 * bare,
    )
    report.target(
        f"the same on the Q4_K_M file, in {passes[1]} passes",
        f"{packed:.1f} s, {packed / plain:.2f}× that",
        "1.5×",
        packed <= 1.5 * plain,
    )


def _sizes(folder, quantised):
    for source in (quantised, folder):
        seconds, _ = _timed(["-m", "memtui", "cache", "--sizes", source])
        report.row(
            f"--sizes on {'GGUF' if source.suffix else 'a config'}", f"{seconds:.1f} s", "", ""
        )


def run():
    if not shutil.which("llama-perplexity"):
        print("\nNo llama-perplexity on the PATH; conda-forge's llama.cpp has it.")
        return
    import gguf_models

    source = open_source(MODEL)
    source.runner()
    folder = source.place.folder.path
    report.targets()
    with tempfile.TemporaryDirectory() as name:
        exact, quantised = Path(name, "f16.gguf"), Path(name, "Q4_K_M.gguf")
        gguf_models.converted(folder, exact, np.float16, starts=False)
        subprocess.run(
            ["llama-quantize", exact, quantised, "Q4_K_M"], capture_output=True, check=True
        )
        for text in TEXTS:
            _against_the_engine(quantised, text)
        _weights_alone(exact, quantised)
        for options in ("", "--context 8k --bytes 2GB"):
            _speed(folder, quantised, options)
        _sizes(folder, quantised)
