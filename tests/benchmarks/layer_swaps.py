"""Running SmolLM2 with a window in each of its layers, beside as many plain passes."""

from benchmarks import report
from memtui.commands.heads.layer_swaps import LayerSwapper
from memtui.commands.heads.swaps import Swap
from memtui.experiments.settings import Settings
from memtui.progress import silent
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run():
    import torch
    import transformers

    source = open_source(f"hf:{MODEL}", "cpu", None, silent)
    capture, swap = source.capture(Prompt()), Swap.of(Settings.of("window", window=128))
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    ids, count = torch.tensor(capture.tokens)[None], len(capture.layers)

    def each_layer():
        swapper = LayerSwapper(source, capture, None, silent)
        return swapper, swapper.each(swap, capture.layers, silent)

    def plain_passes():
        with torch.inference_mode():
            for _ in range(count):
                model(ids, use_cache=False)

    swapper, alone = each_layer()
    ours, together, plain = report.best_times(
        each_layer, lambda: swapper.together(swap, alone, silent), plain_passes, rounds=2
    )
    report.targets()
    report.target(
        f"each layer swapped, against {count} plain passes of {capture.length} tokens",
        f"{ours:.1f} s against {plain:.1f} s, {ours / plain:.2f}×",
        "0.75×",
        ours <= 0.75 * plain,
    )
    report.row("then trying the harmless layers together", f"{together / plain:.2f}× more", "", "")
