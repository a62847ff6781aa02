"""Calls that a program could make of a release. To record one, run this file with it installed:

python tests/released/calls.py > tests/released/COMMIT.json

Each folder here holds files that the release of that name wrote. They are never written again.
"""

import contextlib
import io
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import memtui
import memtui.cli.main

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
    "recall -s window -M 100 --window 16 --sinks 2",
    "recall -s topk -M 300 -d 16 --top-k 3 --similarity 0.7",
    "recall -s outer -M 50 --decay 0.9 --max-ratio 5",
    "recall -s relu2 -M 200 --key-format q4_0 --value-format q8_0 --rotate",
    "recall -s own.py:cube -M 100",
    "recall --keys labelled.csv --column e* --truncate 8 --center --whiten",
    "sweep -s window,topk -M 20,40 -d 8 --window 4,8 --top-k 1,2 --trials 2",
    "sweep -s softmax -M 64 --key-format f16,sign --value-dim 8,16 --trials 2",
    "capacity -s delta,window -d 4 --window 4 --queries 8",
    "size --bytes 64kB -s outer,relu2,softmax",
    "size --bytes 4kB -s relu2 -d 16 --max-ratio 0.5",
    "size -s topk -M 50 --similarity 0.8 --trials 2 --seed 1",
    "size -s lstsq -M 10 --trials 3",
    "analyze labelled.csv --worst 3",
    "analyze keys.npy --query-file queries.npy --targets targets.txt --top-k 2",
    "analyze keys.npy --query-file queries.npy --worst 2 --truncate 6",
    "analyze keys.npy -s relu2,softmax --key-format f16 --value-format q8_0 --seed 2",
    "analyze heads.npz --tensor keys --key-axis 1 --head 0 -s outer",
    "analyze keys.npy -s relu2 --baseline analyze.json --max-growth 1.01",
    "analyze keys.npy -s relu2 --truncate 4 --baseline analyze.json --max-growth 1.01",
    "analyze keys.npy --max-growth 2",
    "heads capture.safetensors",
    "heads capture.safetensors --layer 1 --head 0,2 --threads 1",
    "heads capture.safetensors --baseline heads.json --max-growth 1.01",
    "heads capture.safetensors --pairs 8",
    "heads llama --pairs 8,16 --seed 3 --device cpu",
    "heads llama --ids ids.txt --tokens 30",
    "cache capture.safetensors",
    "cache capture.safetensors --engine llama.cpp --no-rotate --max-error 0.2",
    "cache capture.safetensors --engine vllm --max-error 1e-9",
    "cache capture.safetensors --key-format q8_0,q4_0 --value-format f16 --rotate",
    "cache capture.safetensors --keep 0.5,1 --window 4 --sinks 1",
    "cache capture.safetensors --verify",
    "cache llama --ids ids.txt --key-format q8_0,q4_0 --verify --max-kl 10",
    "cache llama --pairs 16 --keep 0.5 --window 4 --max-error 10",
    "--model capture.safetensors --layer 1 --head 2 --query worst",
    "--model capture.safetensors --view bytes --key-format q5_1 --value-format q8_0",
    "--bytes 3kB --max-ratio 0.5 --queries 8 --trials 2",
    "--view ladder -d 4 --queries 8",
    "--view context -M 16 --keys keys.npy",
    "--keys labelled.csv --worst 2",
    "--scenes scenes.txt",
    "--scenes scenes.txt --scene 2",
    "size --bytes 10kB,1MB -s outer,relu2",
    "analyze keys.npy --query-file queries.npy --targets targets.txt --truncate 6,all"
    " --key-format f16,sign --max-missed 0.9",
    "analyze model --baseline model --max-change 0.1",
    "analyze model --baseline 3d634f1/analyze.json --max-growth 1.01",
    "heads 3d634f1/capture.safetensors -s relu2,topk --top-k 4 --baseline 3d634f1/heads.json"
    " --max-growth 1.01",
    "heads capture.safetensors -s window,outer --window 8 --center",
    "ask llama --ids ids.txt --top 4",
    "ask llama --ids ids.txt --answer id:5 --rival id:9 --without 0.1,1.n3 --top 3",
    "cache 3d634f1/capture.safetensors --context 48 --bytes 10kB",
    "cache llama --sizes",
    "cache llama --sizes --context 48 --bytes 9kB",
    "cache llama --sizes --engine llama.cpp --context 48 --key-format q8_0,q5_1",
    "cache llama --sizes --engine vllm --context 48",
    "cache llama --sizes --context 2k",
    *(f"--scenes 3d634f1/scenes.txt --scene {number}" for number in (1, 2, 3)),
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
    "recalled('window', window=8, sinks=1, key_format='f16', value_format='bf16')",
    "recalled('topk', top_k=3)",
    "recalled(memtui.Store('cube', lambda s: abs(s) ** 3))",
    "memtui.size('outer', bytes='1MB', max_ratio=0.5)",
    "memtui.sweep('outer', memories=np.logspace(1, 2, 3), rotate=False, top1=True)",
    "memtui.analyze('labelled.csv', ['relu2'], worst=2)",
    "memtui.analyze(KEYS, 'all', query_file=KEYS[:9] + 0.5, targets=range(9), exact=True)",
    "memtui.analyze(KEYS, 'relu2', worst='all')[0].analysis",
    "memtui.heads(Path('capture.safetensors'), layer=[1], head='1:2', baseline='heads.json')",
    "memtui.heads('capture.safetensors')[0].run",
    "[row.recalls for row in memtui.heads(source='capture.safetensors')]",
    "memtui.heads('llama', ids=[1, 5, 6, 7, 5, 6, 7], threads=1)",
    "memtui.cache('capture.safetensors', key_format=['q4_0'], rotate=False, verify=False)",
    "memtui.cache('capture.safetensors', keep=0.5)[0].layer_errors",
    "memtui.cache('capture.safetensors', engine='vllm')[0].run",
    "[memory.recall(KEYS[0]).tolist() for memory in unpickled('memories.pickle')]",
    "[memory.weights(KEYS[0])[:3].tolist() for memory in unpickled('memories.pickle')]",
    "[memory.recall(KEYS[0]).tolist() for memory in unpickled('3d634f1/memories.pickle')]",
    "memtui.ask('llama', ids=[1, 5, 6, 7, 5], top=2)[0].run",
]
STORED = Path(__file__).resolve().parent

_rng = np.random.RandomState(0)  # whose stream NumPy promises never to change
KEYS, VALUES = _rng.randn(120, 12) + 0.3, _rng.randn(120, 5)


def write_files():
    np.save("keys.npy", KEYS)
    np.save("values.npy", VALUES)
    np.savetxt("keys.csv", KEYS, delimiter=",", header="key", fmt="%.6f")
    np.savez("heads.npz", keys=KEYS.reshape(2, 60, 12), values=VALUES.reshape(2, 60, 5))
    Path("model").mkdir()
    weights = {}
    for layer, keys in enumerate(KEYS.reshape(2, 60, 12)):
        weights[f"model.layers.{layer}.mlp.gate_proj.weight"] = keys
        weights[f"model.layers.{layer}.mlp.down_proj.weight"] = keys[::-1].T.copy()
    save_file(weights, "model/model.safetensors")
    np.save("queries.npy", KEYS[:40] + KEYS[40:80] / 2)
    Path("targets.txt").write_text("\n".join(map(str, range(40))))
    lines = [f"key {row}," + ",".join(f"{x:.5f}" for x in key) for row, key in enumerate(KEYS)]
    header = "name," + ",".join(f"e{column}" for column in range(12))
    Path("labelled.csv").write_text("\n".join([header, *lines]))
    Path("own.py").write_text("def cube(s):\n    return abs(s) ** 3\n")
    Path("ids.txt").write_text(" ".join(map(str, [1, *range(3, 23), *range(3, 23)])))
    write_llama()
    shutil.copytree(STORED / "567221e", ".", dirs_exist_ok=True)
    shutil.copytree(STORED / "3d634f1", "3d634f1")


def write_llama():
    """Its weights come from NumPy, since PyTorch's random stream may change."""
    sizes = {"hidden_size": 16, "intermediate_size": 8, "head_dim": 32, "vocab_size": 48}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = {"model_type": "llama", "max_position_embeddings": 64, **sizes, **counts}
    shapes = {"lm_head": (48, 16), "model.embed_tokens": (48, 16), "model.norm": (16,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {
            f"{layer}.input_layernorm": (16,),
            f"{layer}.self_attn.q_proj": (128, 16),
            f"{layer}.self_attn.k_proj": (64, 16),
            f"{layer}.self_attn.v_proj": (64, 16),
            f"{layer}.self_attn.o_proj": (16, 128),
            f"{layer}.post_attention_layernorm": (16,),
            f"{layer}.mlp.gate_proj": (8, 16),
            f"{layer}.mlp.up_proj": (8, 16),
            f"{layer}.mlp.down_proj": (16, 8),
        }
    rng = np.random.RandomState(1)
    weights = {
        f"{name}.weight": (rng.randn(*shape) / 3 if len(shape) > 1 else np.ones(shape)).astype("f4")
        for name, shape in shapes.items()
    }
    Path("llama").mkdir()
    Path("llama/config.json").write_text(json.dumps(config))
    save_file(weights, "llama/model.safetensors", {"format": "pt"})


def unpickled(name):
    return pickle.loads(Path(name).read_bytes())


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
        status = memtui.cli.main.run([*words.split(), "--json"])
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
