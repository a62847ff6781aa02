"""Calls that a program could make of a release. To record one, run this file with it installed:

python tests/released/calls.py > tests/released/COMMIT.json
"""

import contextlib
import io
import json
import os
import tempfile

import numpy as np
from safetensors.numpy import save_file

import memtui
import memtui.cli

COMMANDS = [
    "recall",
    "recall -s Attention -M 2k -d 32 --value-dim 8 --beta 6 --top1 --trials 3 --queries 9 --seed 4",
    "recall -s softmax -M 2^12 --beta-rule yarn --ref-length 100 --threads 1",
    "recall -s relu3 --bias 0.1 --similarity 0.8 --max-ratio 0.9",
    "recall -M 40 --max-ratio 0.1",
    "recall -s delta -M 200 --lr 0.5 --decay 0.99",
    "recall -s delta -M 100 --age 8 --queries 8",
    "recall -s lstsq -M 100 --key-family correlated --mean-cosine 0.2",
    "recall -s swiglu -M 100 --key-family orthogonal",
    "recall --keys keys.npy -s relu2",
    "recall --keys keys.npy -s lstsq -M 50",
    "recall --keys keys.npy -s softmax --similarity 0.9",
    "recall --keys heads.npz --tensor keys --head 1 --transpose",
    "recall --keys model --layer 1 -s delta",
    "recall -M 0",
    "recall --beta 3",
    "sweep -d 4",
    "sweep -s all -M 50 -d 8 --trials 2",
    "sweep -s softmax -M 8:32 --beta 2,4 --beta-rule fixed,su,logn --ref-length 16",
    "sweep -s delta,outer -M 40 --age 0:4 --queries 4",
    "sweep --keys keys.npy -s outer,lstsq",
    "capacity -s outer,lstsq,mlp,taylor3 -d 8,16",
    "capacity -s softmax --max-memories 1k --similarity 0.9",
    "capacity -s relu --key-family orthogonal -d 8",
    "capacity -s softmax --beta-rule su --max-memories 100",
    "capacity --keys keys.npy -s relu2,lstsq",
    "size -M 100k",
    "size -s softmax -M 2^20 --max-ratio 0.01 --solve beta -d 128 --value-dim 128",
    "size -s softmax -M 1M --solve beta -d 4",
    "analyze keys.npy --center --whiten --exact",
    "analyze keys.csv -s relu,softmax --beta 3 --bias 0.1",
    "analyze keys.npy -s outer,lstsq --values values.npy",
    "analyze heads.npz --tensor keys --values-tensor values -s relu2",
    "analyze heads.npz --list",
    "analyze model -s relu2",
    "analyze model --layer all -s relu2",
    "analyze model --layer 1 -s softmax --max-ratio 0.001",
    "-s relu -d 4 -M 6 --pin store=outer,key_dim=4",
    "--character R -M 50",
    "--view keys --keys keys.npy",
    "--view age -M 12 -d 4 --queries 4 --trials 2",
]
LIBRARY = [
    "memtui.measure('relu2', memories='2k', key_dim=32, beta=3, lr=0.5, progress=lambda _: 0)",
    "memtui.measure(store='softmax', keys=KEYS, beta='auto', age='all', threads=None)",
    "memtui.sweep(['outer', 'mlp'], memories=[16, 64], key_dim='8:16', similarity=(1, 0.9))",
    "memtui.capacity('relu', key_dim=8, max_memories='auto', trials=4)",
    "memtui.size('relu2,softmax', memories='100k', max_ratio='0.2', solve='key-dim')",
    "memtui.size(memories=1000, solve='beta', key_dim=64, beta=None)",
    "memtui.analyze(KEYS, 'relu2', values=VALUES, center=True, seed=1, threads=1)",
    "memtui.analyze(source='keys.npy', store='outer', transpose=True)[0].geometry",
    "memtui.measure(memorys=3)",
    "memtui.capacity(memories=3)",
    "memtui.Memory('softmax', betta=2)",
    *(f"recalled('{store}')" for store in ("outer", "lstsq", "relu3", "swiglu", "taylor3")),
    "recalled('softmax', beta=2, beta_rule='logn', ref_length=10, threads=1)",
    "recalled('relu', bias=0.2, lr=0.5)",
    "recalled('delta', lr=0.5, decay=0.9)",
    "recalled('outer', lr=0.9, beta=2)",
]

_rng = np.random.RandomState(0)  # whose stream NumPy promises never to change
KEYS, VALUES = _rng.randn(120, 12) + 0.3, _rng.randn(120, 5)


def write_files():
    np.save("keys.npy", KEYS)
    np.save("values.npy", VALUES)
    np.savetxt("keys.csv", KEYS, delimiter=",", header="key", fmt="%.6f")
    np.savez("heads.npz", keys=KEYS.reshape(2, 60, 12), values=VALUES.reshape(2, 60, 5))
    os.mkdir("model")  # noqa: PTH102
    weights = {}
    for layer, keys in enumerate(KEYS.reshape(2, 60, 12)):
        weights[f"model.layers.{layer}.mlp.gate_proj.weight"] = keys
        weights[f"model.layers.{layer}.mlp.down_proj.weight"] = keys[::-1].T.copy()
    save_file(weights, "model/model.safetensors")


def recalled(store, **options):
    memory = memtui.Memory(store, **options)
    memory.write(KEYS[:30] / 4, VALUES[:30])
    memory.write(KEYS[30] / 4, VALUES[30])
    return [len(memory), memory.recall(KEYS[:2]).tolist(), memory.weights(KEYS[0])[-4:].tolist()]


def run_command(words):
    with (
        contextlib.redirect_stdout(out := io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        status = memtui.cli.run([*words.split(), "--json"])
    document = json.loads(out.getvalue() or "{}")
    document.pop("version", None)
    return {"status": status, **_without_histograms(document)}


def run_library(source):
    try:
        result = eval(source)
    except ValueError:
        return "ValueError"
    rows = result if isinstance(result, list) else [result]
    plain = [row.as_dict() if hasattr(row, "as_dict") else row for row in rows]
    return _without_histograms(json.loads(json.dumps(plain)))


def _without_histograms(value):
    """A cosine on the edge of a bin falls either way, by CPU; their count does not."""
    if isinstance(value, dict):
        return {
            name: [len(item), sum(item)] if "histogram" in name else _without_histograms(item)
            for name, item in value.items()
        }
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return [_without_histograms(item) for item in value] if isinstance(value, list) else value


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files()
        answers = {words: run_command(words) for words in COMMANDS}
        answers |= {source: run_library(source) for source in LIBRARY}
    entries = (f"{json.dumps(call)}: {json.dumps(answer)}" for call, answer in answers.items())
    print("{\n" + ",\n".join(entries) + "\n}")
