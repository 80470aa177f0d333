"""Fine-tuning a pretrained encoder."""

import shutil

import numpy as np
import pytest
import torch
from conftest import assert_same_run, make_encoder, read_last, read_results
from torch.nn.utils.rnn import pad_sequence

from speech import NetConstructor, evaluate
from speech.features.build import build_extractor
from speech.features.encoders import load_encoder
from speech.features.settings import FeatureSettings, FinetuneSettings
from speech.model.finetuning import attach_encoder

HIDDEN_SIZE = 8  # Of the encoders that make_encoder writes.


def make_extractor(encoder_folder):
    settings = FeatureSettings("wav2vec2", encoder=str(encoder_folder), finetune=True)
    return build_extractor(settings, torch.device("cpu"))


@pytest.mark.parametrize("kind", ["Wav2Vec2", "Hubert", "WavLM"])
@pytest.mark.parametrize("normalises", [True, False])
def test_before_training_the_transformer_gives_the_original_output(kind, normalises):
    import transformers

    options = {"do_stable_layer_norm": normalises, "feat_extract_norm": "layer", "conv_bias": True}
    make_encoder("encoder", 0, kind, layers=2, **options)
    preprocessor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises)
    preprocessor.save_pretrained("encoder")
    extractor = make_extractor("encoder")
    identity_network = NetConstructor("mgru", {"input_dim": 8, "hidden_size": 4}).get()
    identity_network.forward = lambda frames, lengths: frames
    network = attach_encoder(identity_network, extractor, FinetuneSettings()).eval()

    waveforms = [0.1 * np.random.default_rng(0).random(size, np.float32) for size in (8000, 5000)]
    features = [extractor(waveform) for waveform in waveforms]
    lengths = [len(frames) for frames in features]
    outputs = network(pad_sequence(features, batch_first=True), torch.tensor(lengths))

    original = transformers.AutoModel.from_pretrained("encoder")
    for output, waveform in zip(outputs, waveforms, strict=True):
        inputs = preprocessor(waveform, sampling_rate=16000, return_tensors="pt")
        expected = original(**inputs).last_hidden_state[0]
        expected = torch.nn.functional.layer_norm(expected, [HIDDEN_SIZE])
        transformer_output = output[::2, :HIDDEN_SIZE][: len(expected)]
        torch.testing.assert_close(transformer_output, expected, atol=1e-4, rtol=0)
    assert extractor.grid.centres(2).tolist() == [200, 360]
    assert lengths == [extractor.frame_count(len(waveform)) for waveform in waveforms]


def test_a_frozen_encoder_gets_no_gradient_and_the_network_declares_that():
    extractor = make_extractor(make_encoder("encoder", 0, layers=1, mask_time_prob=0.0))
    mgru = NetConstructor("mgru", {"input_dim": 16, "hidden_size": 4, "num_layers": 1}).get()
    network = attach_encoder(mgru, extractor, FinetuneSettings()).train()
    network.frozen = True
    network(torch.randn(2, 10, extractor.dim), torch.tensor([10, 7])).sum().backward()
    assert all(parameter.grad is None for parameter in network.encoder.parameters())
    assert all(parameter.grad is not None for parameter in mgru.parameters())
    assert network.has_unused_parameters


@pytest.mark.slow
def test_fine_tuning_starts_frozen_resumes_exactly_and_needs_no_original(
    speech, tiny, tiny_encoder, corpus_root
):
    shutil.copytree(tiny_encoder, "encoder")
    options = [*tiny, "features=wav2vec2", "features.encoder=encoder", "features.finetune=true"]
    options += ["features.keep_layers=2", "finetune.encoder_lr=1e-3", "trainer.ema_decay=0"]
    key = "encoder.layers.1.attention.v_proj.weight"
    original_weight = load_encoder("encoder").state_dict()[key]
    speech("train", *options, "hydra.run.dir=uninterrupted")
    speech("train", *options, "trainer.max_steps=3", "hydra.run.dir=run")
    assert torch.equal(read_last("run")["encoder"][key], original_weight)

    shutil.rmtree("encoder")
    speech("train", "resume=run", "trainer.max_steps=null", "finetune.gradient_checkpointing=true")
    assert_same_run("uninterrupted", "run")
    checkpoint = read_last("run")
    tuned_weights = checkpoint["encoder"]
    assert not torch.equal(tuned_weights[key], original_weight)
    assert not any("layers.2" in name for name in tuned_weights)
    parameter_groups = checkpoint["resume"]["optimizer"]["param_groups"]
    assert parameter_groups[2]["lr"] == pytest.approx(parameter_groups[0]["lr"] / 2)

    assert evaluate("run", "dev").by_utterance == read_results("run")["by_utterance"]
    audio = next(corpus_root.rglob("SA1.WAV"))
    for command in ("transcribe", "ppg", "align"):
        speech(command, "run", audio, "--out", command)

    init_from = "init_from=run/checkpoints/last.pt"
    speech("train", *tiny, init_from, "trainer.max_steps=1", "hydra.run.dir=continued")
    assert torch.equal(read_last("continued")["encoder"][key], tuned_weights[key])
