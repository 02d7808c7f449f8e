"""Makes a GGUF of SmolLM2-1.7B-Instruct (Hugging Face, Apache-2.0) from its published weights.

pip install -e '.[local]' gguf safetensors ml_dtypes
python -m tests.stories.smollm smol.gguf
"""

import json
import sys
from pathlib import Path

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
NORMAL, CONTROL = 1, 3


def build(target):
    import gguf
    from huggingface_hub import snapshot_download

    source = Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((source / "config.json").read_bytes())
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = sorted(tokenizer["model"]["vocab"].items(), key=lambda pair: pair[1])
    controls = {token["id"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer = gguf.GGUFWriter(target, "llama")
    for field, value in {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "head_count": config["num_attention_heads"],
        "head_count_kv": config["num_key_value_heads"],
        "rope_freq_base": config["rope_theta"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "file_type": gguf.LlamaFileType.MOSTLY_Q8_0,
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": [token for token, _ in vocabulary],
        "token_types": [CONTROL if number in controls else NORMAL for _, number in vocabulary],
        "token_merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in merges],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": False,
    }.items():
        getattr(writer, f"add_{field}")(value)
    _add_weights(writer, source / "model.safetensors", config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def _add_weights(writer, path, config):
    import gguf
    import ml_dtypes  # noqa: F401  It teaches numpy the weights' bfloat16.
    from safetensors import safe_open

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    with safe_open(path, "np") as weights:
        for key in weights.offset_keys():
            name = names.get_name(key, try_suffixes=(".weight",))
            tensor = weights.get_tensor(key).astype("float32")
            if count := heads.get(key.split(".")[-2]):
                # llama.cpp rotates neighbouring rows, where these weights pair a head's two halves.
                halves = tensor.reshape(count, 2, -1, tensor.shape[-1])
                tensor = halves.transpose(0, 2, 1, 3).reshape(tensor.shape)
            if tensor.ndim == 1:
                writer.add_tensor(name, tensor)
            else:
                writer.add_tensor(name, gguf.quantize(tensor, eight_bits), raw_dtype=eight_bits)


if __name__ == "__main__":
    build(sys.argv[1])
