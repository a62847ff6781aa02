"""What each command is for, and the flags that it takes beside the settings."""

import argparse
import textwrap
from dataclasses import dataclass, field
from typing import Any

from memtui.experiments.accepted import ACCEPTED
from memtui.experiments.settings import OPTIONS
from memtui.stores import ALIASES, LADDER


@dataclass(frozen=True)
class Flag:
    group: str
    help: str
    details: dict[str, Any]


@dataclass(frozen=True)
class Command:
    summary: str
    description: str
    flags: tuple[str, ...]
    examples: tuple[str, ...]
    usage: str = "[options]"
    lists: tuple[str, ...] = ()
    defaults: dict[str, str] = field(default_factory=dict)  # in words, where they are not the usual
    help: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    has_figure: bool = True
    has_data: bool = True
    own: dict[str, Flag] = field(default_factory=dict)  # flags that mean something else elsewhere


def _value(group: str, metavar: str, text: str, **details: Any) -> Flag:
    return Flag(group, text, {"metavar": metavar, **details})


def _switch(group: str, text: str) -> Flag:
    return Flag(group, text, {"action": "store_true"})


_KEYS, _ASK, _VIEW = "your own keys", "question", "explorer"
_INPUT = "the model's input"
_SOURCE = ".npy, .npz, .safetensors, a table, a model's folder, or hf:owner/name"
EXTRA_FLAGS = {
    "source": _value(_KEYS, "SOURCE", _SOURCE),
    "keys": _value(_KEYS, "SOURCE", f"{_SOURCE}; M defaults to all of them"),
    "tensor": _value(_KEYS, "NAME", "the tensor that holds the keys, one a row"),
    "layer": _value(_KEYS, "N", "this MLP layer of a model"),
    "stack": _value(_KEYS, "NAME", "only this stack of a model, such as decoder or vision"),
    "expert": _value(_KEYS, "N", "only this expert of a mixture, from 0"),
    "head": _value(_KEYS, "N", "one matrix of a tensor with leading axes, from 0"),
    "transpose": _switch(_KEYS, "the keys are the tensor's columns"),
    "column": _value(_KEYS, "NAME", "a table's columns that hold the keys: a, a,b,c, a:z or 'e*'"),
    "key_axis": _value(_KEYS, "N", "the axis that counts the keys: 0 for (tokens, heads, d)"),
    "values": _value(_KEYS, "SOURCE", "also give the ratio under these values"),
    "values_tensor": _value(_KEYS, "NAME", "the tensor of values, in --values or else in SOURCE"),
    "list": _switch(_KEYS, "list the source's tensors, and stop"),
    "truncate": _value(_KEYS, "D", "keep only the keys' first D dimensions"),
    "center": _switch(_KEYS, "subtract the mean key"),
    "whiten": _switch(_KEYS, "whiten the keys"),
    "query_file": _value(_KEYS, "SOURCE", "real queries; query i is after key i"),
    "query_tensor": _value(_KEYS, "NAME", "the queries' tensor or columns, there or in SOURCE"),
    "targets": _value(_KEYS, "FILE", "or after the key whose row is on line i of this"),
    "worst": _value(_ASK, "N", "list the N worst keys, or 'all', with their rivals"),
    "baseline": _value(_ASK, "FILE", "an earlier --json output, to compare with"),
    "max_growth": _value(_ASK, "X", "exit 1 if a ratio is over X times the baseline's"),
    "exact": _switch(_ASK, "use every key as a query, however long it takes"),
    "max_ratio": _value(_ASK, "R", "exit 1 if a ratio is above this"),
    "max_memories": _value(
        _ASK,
        "M",
        "simulate stores up to this size, and extrapolate beyond (default: what takes a few"
        " seconds)",
    ),
    "bytes": _value(_ASK, "SIZE", "in place of -M: the most memories that fit, say, 1MB"),
    "solve": _value(_ASK, "WHAT", "key-dim or beta (default: key-dim)"),
    "pairs": _value(_INPUT, "N", "the probe: this many random tokens, twice (default: 200)"),
    "text": _value(_INPUT, "FILE", "your own text, in place of the probe"),
    "ids": _value(_INPUT, "FILE", "token ids between white space, used as given"),
    "tokens": _value(_INPUT, "N", "use only the first N tokens of the text or ids"),
    "device": _value(_INPUT, "NAME", "cpu, cuda or the like (default: a GPU if there is one)"),
    "save": _value(_INPUT, "FILE", "write the capture, to read later without PyTorch"),
    "model": _value(_VIEW, "SOURCE", "for views 7 and 8: hf:owner/name, a folder or a capture"),
    "query": _value(_VIEW, "N", "the Heads view's query, from 1, or worst (default: typical)"),
    "view": _value(_VIEW, "NAME", "recall, ladder, character, age, keys, context, heads or bytes"),
    "character": _value(_VIEW, "C", "the letter or digit in the Character view"),
    "picture": _value(_VIEW, "FILE", "or your own picture: a text drawing, PNG or JPEG"),
    "scenes": _value(_VIEW, "FILE", "step through a file of captioned states, with ] and ["),
    "scene": _value(_VIEW, "N", "start at this scene, from 1"),
    "flip": _switch(_VIEW, "show the ladder as capacity against d_k"),
    "textbook": _switch(_VIEW, "show the stores in the Bytes view, not the model's cache"),
    "pin": _value(_VIEW, "CURVE", "pin a curve, such as store=relu2,key_dim=32", action="append"),
}

_PLANS, _EITHER = "the plans", {"action": argparse.BooleanOptionalAction}
_CACHE_FLAGS = {
    "engine": _value(_PLANS, "NAME", "llama.cpp or vllm: its formats, layout and flags"),
    "key_format": _value(_PLANS, "LIST", "such as f16,q8_0,q4_0 (default: a dozen pairs)"),
    "value_format": _value(_PLANS, "LIST", "crossed with the keys'; f16 if only those are given"),
    "rotate": Flag(_PLANS, "rotate before rounding (default: as the engine does)", _EITHER),
    "keep": _value(_PLANS, "LIST", "the share of KV heads that keep every token"),
    "window": _value(_PLANS, "N", "the other heads keep the newest N (default: 32)"),
    "sinks": _value(_PLANS, "N", "and the first N (default: 4)"),
    "verify": Flag(_ASK, "run the model on every plan, or on none (default: as needed)", _EITHER),
    "max_kl": _value(_ASK, "X", "the most KL to allow; exit 1 if none fits (default: 0.01)"),
    "max_error": _value(_ASK, "X", "or the most error (default without a KL: 0.05)"),
}

_LISTS = tuple(name for name, option in OPTIONS.items() if option.is_list)
_EVERY_STORE = {"store": "the ladder; 'all' adds the rest"}
STORES_NOTE = textwrap.fill(
    f"A store is a layer, read as a key-value memory. The ladder of them is {', '.join(LADDER)}."
    " There are also window, topk, relu4 to relu8, taylor5 to taylor8, and the aliases"
    f" {', '.join(f'{alias} ({name})' for alias, name in ALIASES.items())}.",
    78,
)

COMMANDS = {
    "explore": Command(
        "the explorer",
        "How much can a neural-network layer remember? With no command, memtui opens\n"
        f"the explorer; with no terminal, it prints one frame of it. New here? Run\n"
        f"'memtui tour'.\n\n{STORES_NOTE}",
        (
            *ACCEPTED["recall"],
            *(
                "view",
                "character",
                "picture",
                "worst",
                "scenes",
                "scene",
                "flip",
                "pin",
                "model",
                "query",
            ),
            *("bytes", "max_ratio", "textbook"),
            *("pairs", "text", "ids", "tokens", "device"),
        ),
        (
            "memtui",
            "memtui -s relu2 -M 2048",
            "memtui --character R",
            "memtui --keys keys.npy",
            "memtui --model hf:distilbert/distilgpt2",
        ),
        usage="[COMMAND] [options]",
        help={
            "worst": "the Keys view lists the worst rows, with the Nth picked",
            "bytes": "the Bytes view's budget (default: 1MB)",
            "max_ratio": "the most interference that the Bytes view allows (default: 0.1)",
            "layer": "this MLP layer of a model; with --model alone, the picked head's layer",
            "head": "one matrix of a tensor with leading axes; with --model alone, the picked head",
        },
        groups={"worst": _VIEW},
    ),
    "tour": Command(
        "start here: from one matrix to a real attention head",
        "Open the explorer on a few minutes of captioned scenes. ] and [ step through\n"
        "them, and every other key works as usual.",
        ("scene", "threads"),
        ("memtui tour", "memtui tour --scene 5"),
        has_figure=False,
        has_data=False,
    ),
    "recall": Command(
        "one setting: the weights of a recall, and the figures",
        "Measure one store at one size. The ratio is interference over signal: near 0\n"
        f"recall is clean, and at 1 the store is full.\n\n{STORES_NOTE}",
        ("max_ratio", *ACCEPTED["recall"]),
        (
            "memtui recall -s relu2 -M 2048",
            "memtui recall -s attention -M 100k --similarity 0.9 --json",
            "memtui recall -s delta -M 600 --age 8 --max-ratio 0.6",
        ),
    ),
    "sweep": Command(
        "the ratio against M, for lists of stores and settings",
        f"Measure the ratio against M (or age), as a chart and a table.\n\n{STORES_NOTE}",
        ACCEPTED["sweep"],
        (
            "memtui sweep -s outer,relu,relu2 -M 16:4096",
            "memtui sweep -s relu2 -d 16,32,64 --csv",
            "memtui sweep -s softmax --beta-rule fixed,su,logn,yarn -M 1024:2^15",
            "memtui sweep -s delta,outer -M 600 --age 0:256",
        ),
        lists=_LISTS,
        defaults=_EVERY_STORE | {"memories": "doublings, to past each capacity"},
    ),
    "capacity": Command(
        "the ladder: how much each store holds",
        "Find by simulation the M at which each store's ratio reaches 1, and set it\n"
        f"beside the theory and the rule of thumb. Cheap stores get extra trials.\n\n{STORES_NOTE}",
        ("max_memories", *ACCEPTED["capacity"]),
        (
            "memtui capacity",
            "memtui capacity -s outer,relu2 -d 16:128",
            "memtui capacity -s mlp --similarity 0.9 --json",
        ),
        lists=_LISTS,
        defaults=_EVERY_STORE,
    ),
    "size": Command(
        "the d_k that M memories need, or the most that fit in some bytes",
        "Find the smallest d_k, or β, that holds M memories under a ratio, or the most\n"
        "memories that fit in some bytes. This is the theory for random keys; a store\n"
        f"that has none is measured. Exits 1 if no store reaches the target.\n\n{STORES_NOTE}",
        ("max_ratio", "bytes", "solve", *ACCEPTED["size"]),
        (
            "memtui size -M 100k",
            "memtui size --bytes 64kB",
            "memtui size -M 2^20 --max-ratio 0.01 --solve beta -d 128",
        ),
        lists=_LISTS,
        defaults=_EVERY_STORE,
        help={"max_ratio": "the most interference to allow (default: 0.1)"},
    ),
    "analyze": Command(
        "the same figures for your own keys or checkpoint",
        "Measure how much your own keys can hold, beside what random keys would.\n"
        "For a model with no --layer, give the capacity of every layer.",
        (
            "source",
            "tensor",
            "layer",
            "stack",
            "expert",
            "head",
            "transpose",
            "column",
            "key_axis",
            "values",
            "values_tensor",
            "list",
            "query_file",
            "query_tensor",
            "targets",
            "truncate",
            "center",
            "whiten",
            "worst",
            "exact",
            "max_ratio",
            "baseline",
            "max_growth",
            *(name for name in ACCEPTED["analyze"] if name in OPTIONS),
        ),
        (
            "memtui analyze keys.npy --center --whiten",
            "memtui analyze hf:distilbert/distilgpt2 --layer 0",
            "memtui analyze keys.npy --worst 10",
            "memtui analyze keys.npy -s softmax --max-ratio 0.1",
        ),
        usage="SOURCE [options]",
        lists=("store",),
        defaults={"store": "the ladder, but for delta"},
        help={
            "center": "also show what subtracting the mean key would gain",
            "whiten": "also show what whitening the keys would gain",
            "layer": "these MLP layers of a model: 3, 0,5, 2:4 or all",
        },
    ),
    "heads": Command(
        "which attention heads of a real model recall",
        "Run a model on tokens that repeat, and measure each attention head as a memory:\n"
        "does it fetch the token that followed last time, and how cleanly?",
        (
            "source",
            "layer",
            "head",
            "pairs",
            "text",
            "ids",
            "tokens",
            "device",
            "save",
            "baseline",
            "max_growth",
            "seed",
            "threads",
        ),
        (
            "memtui heads hf:distilbert/distilgpt2",
            "memtui heads hf:distilbert/distilgpt2 --pairs 25,100,400",
            "memtui heads hf:distilbert/distilgpt2 --layer 3 --save run.safetensors",
        ),
        usage="SOURCE [options]",
        help={
            "source": "hf:owner/name, a model's folder, or a capture file",
            "pairs": "the probe: this many tokens, twice; a list gives a curve (default: 200)",
            "layer": "only these layers: 3, 0,5 or 2:4",
            "head": "only these heads of each",
        },
        groups={"source": "the model", "layer": "the model", "head": "the model"},
    ),
    "cache": Command(
        "how far a real model's KV cache can shrink",
        "Measure what each way of shrinking a model's KV cache costs, recommend the\n"
        "smallest within a budget, and run the model on it to make sure.",
        (
            "source",
            *_CACHE_FLAGS,
            *("text", "ids", "tokens", "pairs", "device", "save", "seed", "threads"),
        ),
        (
            "memtui cache hf:distilbert/distilgpt2 --engine llama.cpp",
            "memtui cache hf:distilbert/distilgpt2 --key-format q8_0,q4_0 --verify",
            "memtui cache hf:distilbert/distilgpt2 --keep 0.25,0.5",
        ),
        usage="SOURCE [options]",
        help={
            "source": "hf:owner/name, a model's folder, or a capture file",
            "text": "your own text (default: 1,024 tokens of prose)",
            "pairs": "the probe: this many random tokens, twice (default with --keep: 200)",
        },
        groups={"source": "the model"},
        own=_CACHE_FLAGS,
    ),
    "check": Command(
        "does this install give right answers?",
        "Compare the kernels with plain NumPy, and the measurements with the theory, on\nthis"
        " machine. Exits 1 if any check fails.",
        ("threads",),
        ("memtui check",),
        has_figure=False,
    ),
    "completion": Command(
        "a script that completes these words in your shell",
        "Print a script that completes memtui's commands, flags and store names. Save it\n"
        "where your shell looks for those, or load it from the shell's start-up file.",
        ("source",),
        ("memtui completion bash", "memtui completion zsh", "memtui completion fish"),
        usage="SHELL",
        has_figure=False,
        has_data=False,
        own={
            "source": _value("shell", "SHELL", "bash, zsh or fish", choices=("bash", "zsh", "fish"))
        },
    ),
}
