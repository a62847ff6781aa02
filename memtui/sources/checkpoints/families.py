"""What models call their MLPs' matrices. Transformers' modules are the reference."""

from typing import NamedTuple


class Family(NamedTuple):
    keys: str  # the matrix that feeds the activation
    values: str
    up: str | None = None  # in a gated MLP, the matrix that only scales each neuron
    is_fused: bool = False  # `keys` holds the gate and `up` together
    either_way: bool = False  # some store it (in, out) and others (out, in)
    unless: str | None = None  # beside this, `keys` is another family's `up`
    is_telling: bool = False  # the keys' name is enough, even with no values beside them


FAMILIES = (
    Family("mlp.c_fc", "mlp.c_proj", either_way=True, is_telling=True),  # GPT-2, StarCoder2
    Family("intermediate.dense", "output.dense", is_telling=True),  # BERT, ViT, Swin
    Family("ffn.lin1", "ffn.lin2", is_telling=True),  # DistilBERT
    Family("mlp.lin1", "mlp.lin2"),  # SAM
    Family("gate_proj", "down_proj", "up_proj", is_telling=True),  # Llama, Qwen, DeepSeek
    Family("gate_up_proj", "down_proj", is_fused=True, either_way=True),  # Phi-3, GLM, gpt-oss
    Family("up_proj", "down_proj", unless="gate_proj"),  # Nemotron, MPT
    Family("fc1", "fc2"),  # OPT, Whisper, BART, CLIP, DINOv2
    Family("linear_fc1", "linear_fc2"),  # Qwen3-VL's vision tower
    Family("linear1", "linear2"),  # torch.nn.Transformer
    Family("dense_h_to_4h", "dense_4h_to_h"),  # Pythia, Falcon, BLOOM
    Family("fc_in", "fc_out"),  # GPT-J, CodeGen
    Family("wi", "wo"),  # T5, Switch
    Family("wi_0", "wo", "wi_1"),  # Flan-T5
    Family("Wi", "Wo", is_fused=True),  # ModernBERT
    Family("w1", "w2", "w3"),  # Mixtral, and Meta's and Mistral's own files
    Family("weights_in", "weights_out", is_fused=True),  # DINOv2 giant
    Family("input_linear", "output_linear", is_fused=True),  # Granite MoE
    Family("intermediate_dense", "output_dense"),  # wav2vec 2.0
    Family("ffn", "ffn_output"),  # ALBERT
    # GGUF
    Family("ffn_gate", "ffn_down", "ffn_up"),
    Family("ffn_up", "ffn_down", unless="ffn_gate"),
    Family("ffn_gate_exps", "ffn_down_exps", "ffn_up_exps"),
    Family("ffn_gate_up_exps", "ffn_down_exps", is_fused=True),
    Family("ffn_up_exps", "ffn_down_exps", unless="ffn_gate_exps"),
    Family("ffn_gate_shexp", "ffn_down_shexp", "ffn_up_shexp"),
    Family("ffn_up_shexp", "ffn_down_shexp", unless="ffn_gate_shexp"),
)

# The rest is what only the config's model_type, or a GGUF file's architecture, can tell.

# Whether a square c_fc has its keys in columns.
KEYS_ARE_COLUMNS = {
    **dict.fromkeys(("gpt2", "openai-gpt", "imagegpt", "decision_transformer"), True),
    **dict.fromkeys(("gpt_neo", "gpt_bigcode", "starcoder2"), False),
}
# These fuse the gate and `up` under a name that elsewhere means one matrix.
ALSO_FUSED = ("chatglm", "glm4", "phi3", "modern-bert")
# The gate is the first half of a fused matrix, but for these: (model type, part of the name).
INTERLEAVED = (("gpt_oss", "gate_up_proj"),)
GATE_IS_SECOND = (("phi4_multimodal", "audio"),)
