"""A model's predictions on a changed cache, with nothing of memtui's."""

import numpy as np


def naive_log_chances(
    folder, ids, keys=None, values=None, kept=None, window=0, sinks=0, queries=None, positions=None
):
    """Transformers' own model, on an attention written here."""
    import torch
    import transformers

    def attend(module, q, k, v, mask, scaling, **_):
        k, v = (
            torch.tensor((change or np.copy)(x.numpy())).float().repeat_interleave(2, 1)
            for change, x in ((keys, k), (values, v))
        )
        q = torch.tensor((queries or np.copy)(q.numpy())).float()
        age = torch.arange(len(ids))[:, None] - torch.arange(len(ids))
        seen = (age >= 0).repeat(4, 1, 1)
        for head in range(4):
            if kept is not None and f"{module.layer_idx}.{head // 2}" not in kept:
                seen[head] &= (age < window) | (torch.arange(len(ids)) < sinks)
        weights = (q @ k.mT * scaling).masked_fill(~seen, -torch.inf).softmax(-1)
        return (weights @ v).transpose(1, 2), None

    transformers.AttentionInterface.register("naive", attend)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="naive")
    with torch.no_grad():
        logits = model(torch.tensor([ids]), use_cache=False).logits
    return logits[0, positions or slice(len(ids) // 2, None)].double().log_softmax(-1).numpy()
