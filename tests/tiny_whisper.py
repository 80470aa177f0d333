"""A Whisper model that is small enough for tests, and needs no download."""

import torch


def write_tiny_whisper(folder):
    """Save a model with random weights, whose only word is "la", and return the folder."""
    import transformers

    names = [
        "endoftext",
        "startoftranscript",
        "en",
        "de",
        "fr",
        "transcribe",
        "startofprev",
        "notimestamps",
    ]
    special_tokens = [f"<|{name}|>" for name in names]
    ids = {token: index for index, token in enumerate(["Ġla", *special_tokens])}
    tokenizer = transformers.WhisperTokenizer(ids, [], extra_special_tokens=special_tokens[1:])
    timestamp_tokens = [f"<|{0.02 * step:.2f}|>" for step in range(1501)]
    tokenizer.add_tokens(timestamp_tokens)

    token_settings = {
        "pad_token_id": ids["<|endoftext|>"],
        "bos_token_id": ids["<|endoftext|>"],
        "eos_token_id": ids["<|endoftext|>"],
        "decoder_start_token_id": ids["<|startoftranscript|>"],
    }
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=8,
        encoder_layers=1,
        encoder_attention_heads=1,
        encoder_ffn_dim=8,
        decoder_layers=1,
        decoder_attention_heads=1,
        decoder_ffn_dim=8,
        **token_settings,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        max_length=10,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        is_multilingual=True,
        lang_to_id={token: ids[token] for token in ("<|en|>", "<|de|>", "<|fr|>")},
        task_to_id={"transcribe": ids["<|transcribe|>"]},
        suppress_tokens=[ids[token] for token in special_tokens[:-1]],
        **token_settings,
    )

    model.save_pretrained(folder)
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer)
    processor.save_pretrained(folder)
    return folder
