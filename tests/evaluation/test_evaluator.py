"""Running a model over a split."""

import copy
from dataclasses import replace

import pytest
import torch
from conftest import PROJECT

from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.feature_cache import FeatureCache
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.scoring import PhoneScorer
from speech.model.model import Model

FIXTURE_RUN = PROJECT / "tests/fixtures/version3/run"


def get_decoder_weights(model):
    return model.decoder.lm_weight, model.decoder.insertion_penalty


def copy_parameters_and_buffers(model):
    return copy.deepcopy({"network": model.network.state_dict(), "head": model.head.state_dict()})


@pytest.mark.parametrize("is_training", [True, False])
def test_evaluating_and_tuning_leave_the_model_unchanged(corpus_root, is_training):
    model = Model.load(FIXTURE_RUN, torch.device("cpu"))
    # Let both weights be tuned, so that the evaluation has a decoder of its own.
    model = model.with_decoder(
        replace(model.decoder.settings, lm_weight=None, insertion_penalty=None)
    )
    decoder_before = model.decoder
    weights_before = get_decoder_weights(model)
    # In training mode, a forward pass would update batch normalisation's buffers.
    assert list(model.network.buffers())
    model.network.train(is_training)
    state_before = copy_parameters_and_buffers(model)

    corpus = read_corpus(find_timit_tree(corpus_root))
    dev = corpus.split("dev")
    phone_scorer = PhoneScorer(model.inventory, corpus, "dev", "kaldi")
    evaluator = Evaluator(dev, FeatureCache(None, model.extractor), phone_scorer, batch_size=4)
    evaluation = evaluator.evaluate(model, tune_on=dev, boundaries=True)

    assert get_decoder_weights(evaluation.model) != weights_before
    assert model.decoder is decoder_before
    assert get_decoder_weights(model) == weights_before
    assert model.network.training == is_training
    torch.testing.assert_close(copy_parameters_and_buffers(model), state_before, rtol=0, atol=0)
