"""Tiny models of current architectures, with nested configs and hybrid caches."""

import torch
import transformers


def current_model(name):
    text = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 8}
    text |= {"num_key_value_heads": 2, "max_position_embeddings": 128, "vocab_size": 160, "initializer_range": 0.5}
    vision = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": 28, "patch_size": 14}
    images = {"image_token_index": 159}
    torch.manual_seed(0)
    if name == "gemma3":
        settings = transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4, **images)
        return transformers.Gemma3ForConditionalGeneration(settings)
    if name == "mistral3":
        settings = transformers.Mistral3Config(
            text_config=text | {"model_type": "mistral"}, vision_config=vision, **images
        )
        return transformers.Mistral3ForConditionalGeneration(settings)
    text |= {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
    text |= {f"linear_{size}": 8 for size in ("key_head_dim", "value_head_dim")}
    text |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 16}
    return transformers.Qwen3_5ForConditionalGeneration(
        transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    )
