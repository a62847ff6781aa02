"""`cache` beside the real llama-perplexity, which must be on the PATH, and beside a bare script."""

import inspect
import json
import os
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
from memtui.sources.models import open_source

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


def _perplexity(model, text, flags, environment=None):
    import gguf_models

    sizes = f"-c {TOKENS} -b {TOKENS} -t {selfcheck.machine()['threads']}"
    own = dict([environment.split("=")] if environment else [])
    return gguf_models.perplexity(model, text, f"{sizes} {flags}", os.environ | own)


def _engines_kl(model, text, flags, environment=None):
    printed = _perplexity(model, text, f"--kl-divergence {flags}", environment)
    return map(float, re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", printed).groups())


def _against_the_engine(model, name):
    text = model.with_name("text.txt")
    text.write_text(TEXTS[name] * 2)  # it wants twice the tokens that it uses
    _perplexity(model, text, "-fa on")
    source = open_source(model)
    ids = np.fromfile(text.with_name("base"), np.int32, TOKENS, offset=20)
    assert source.files.encode(TEXTS[name])[:TOKENS] == ids.tolist()
    for kind in FORMATS:
        [row] = memtui.cache(source, ids=ids, key_format=kind, value_format=kind)
        kl, se = _engines_kl(model, text, row.flags, row.environment)
        report.target(
            f"KL of {kind}, {model.stem} weights, on {name}",
            f"{row.kl:.4f} ± {row.kl_se:.4f} against {kl:.4f} ± {se:.4f}, {row.kl / kl - 1:+.0%}",
            "20%",
            abs(row.kl / kl - 1) <= 0.2,
        )
    floor, _ = _engines_kl(model, text, "-fa on -ctk f32 -ctv f32")
    report.row(f"the engine's KL of an f32 cache, {model.stem} weights", f"{floor:.4f}", "", "")


def _weights_alone(exact, quantised):
    (text := exact.with_name("text.txt")).write_text(PASSAGE.read_text() * 2)
    _perplexity(exact, text, "-fa on")
    kl, _ = _engines_kl(quantised, text, "-fa on")
    report.row("the engine's KL of Q4_K_M weights from f16's", f"{kl:.3f}", "", "")


def _timed(words):
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *map(str, words)], stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, printed


def _speed(folder, quantised):
    """The best of three each, in turns."""
    ours = ["-m", "memtui", "cache", "--engine", "llama.cpp", "--json"]
    times, passes = [], []
    for _ in range(3):
        runs = [_timed([*ours, source]) for source in (folder, quantised)]
        rows = [json.loads(printed)["rows"] for _, printed in runs]
        passes = [1 + sum(row["kl"] is not None for row in each) for each in rows]
        runs.append(_timed(["-c", _BARE, folder, PASSAGE, passes[0]]))
        times.append([seconds for seconds, _ in runs])
    plain, packed, bare = np.min(times, axis=0)
    report.target(
        f"the whole command, with {passes[0]} passes, against a bare script's {bare:.1f} s",
        f"{plain:.1f} s, {plain / bare:.2f}×",
        "1.25×",
        plain <= 1.25 * bare,
    )
    report.target(
        f"the same on the Q4_K_M file, with {passes[1]} passes",
        f"{packed:.1f} s, {packed / plain:.2f}× that",
        "1.5×",
        packed <= 1.5 * plain,
    )
    for source in (quantised, folder):
        seconds, _ = _timed([*ours, "--sizes", source])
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
        for model in (quantised, exact):
            for text in TEXTS:
                _against_the_engine(model, text)
        _weights_alone(exact, quantised)
        _speed(folder, quantised)
