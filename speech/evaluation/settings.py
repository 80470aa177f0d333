"""The settings of `python evaluate.py` and `speech.evaluate`.

A field of `EvaluateConfig` is set by its name, as in `protocol=no_silence`. The fields of the two
other classes take a prefix, as in `data.root=~/timit` and `decoder.beam_size=8`.

The command line imports this module to print its help, so it must not import torch.
"""

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from speech.data.corpora.settings import DataSettings
from speech.errors import require, require_positive

# The values of `protocol`. `EvaluateConfig.protocol` explains each one.
ScoringProtocol = Literal["kaldi", "merged_silence", "optional_silence", "no_silence", "dictionary"]


@dataclass(frozen=True)
class EvaluationDataSettings:
    """The `data.*` settings, which say which corpus is scored."""

    # The format of the corpus at data.root, for when its files do not show it: timit, sample,
    # synthetic, librispeech, speechocean, folder or kaldi. None detects the format.
    # `DataSettings.source` describes each one.
    source: str | None = None

    # The folder of the corpus. Set it if the training corpus has moved, or to score another corpus.
    # None uses the folder that the model was trained on.
    root: str | None = None

    # Whether to leave out damaged files. If any are left out, the results are marked as
    # non-standard. If false, a damaged file is an error. None does what training did.
    skip_damaged: bool | None = None

    # A pronunciation dictionary, which turns a corpus's words into reference phones. Entries in
    # ARPAbet are added to CMUdict's. None uses the dictionary that training used.
    dictionary: str | None = None

    # The folder in which computed features are kept for later runs. It is not taken from the
    # checkpoint. None keeps no features, and computes them again at every use.
    cache_dir: str | None = DataSettings.cache_dir


@dataclass(frozen=True)
class DecoderOverrides:
    """The `decoder.*` settings, which change the decoder that is stored in the checkpoint.

    None keeps the stored value, except for `lm_weight` and `insertion_penalty` in two cases:

    - With another `kind` of decoder, they are tuned again on the dev split.
    - For an ensemble they are tuned again too, unless the training config fixed them.
    """

    # The search: viterbi, beam or greedy. Which of them a model can use depends on its loss.
    # `decoder=greedy` is short for `decoder.kind=greedy`.
    kind: str | None = None

    # The weight of the phone n-gram language model against the acoustic scores. 0 turns it off.
    lm_weight: float | None = None

    # This is subtracted from a hypothesis's log score once for each phone. A higher value gives
    # fewer phones.
    insertion_penalty: float | None = None

    # The posteriors are divided by the class priors raised to this power. 0 ignores the priors.
    prior_scale: float | None = None

    # How many hypotheses beam search keeps, from 1 to 1,024.
    beam_size: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return only the settings that the user has set."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class EvaluateConfig:
    """All the settings of one evaluation. Only `checkpoint` is required."""

    # The model to score: a checkpoint file, a run folder (for its best checkpoint), or the name of
    # a model that is installed with the package, such as `english`. A list of them is scored as an
    # ensemble, which averages their frame posteriors.
    checkpoint: str | tuple[str, ...] | None = None

    # The utterances to score:
    #   test       The test split. On TIMIT, this is the core test set.
    #   dev        The split on which the best checkpoint and the decoder's weights were chosen.
    #   test_full  TIMIT's complete test set, which includes the speakers of test and dev.
    #   all        Every utterance. The corpus is not split, so it needs no training part.
    split: Literal["test", "dev", "test_full", "all"] = "test"

    # How errors are counted. PERs under different protocols cannot be compared.
    #   kaldi             Silence is scored like any phone, as in Kaldi's egs/timit/s5.
    #   merged_silence    Consecutive silences are merged into one, as in SpeechBrain.
    #   optional_silence  A reference silence that the hypothesis lacks counts as correct, as in
    #                     pytorch-kaldi.
    #   no_silence        Silence is removed from the reference and the hypothesis. Labels that
    #                     have neither times nor silences always get this protocol.
    #   dictionary        Like no_silence, and stress is ignored. A corpus with only words
    #                     always gets this protocol. The reference is each word's first
    #                     pronunciation.
    protocol: ScoringProtocol = "kaldi"

    # How many utterances go through the network at once. Lower it if memory runs out.
    batch_size: int = 16

    # Where the network runs: auto, cpu, cuda or cuda:N. auto uses a GPU if there is one.
    device: str = "auto"

    # Python files to import first. Name them if the model has a network or a head of your own.
    plugins: tuple[str, ...] = ()

    # Where the model's pretrained encoder, such as wav2vec 2.0, is now. Set it only if the encoder
    # has moved since training. None looks where training found it.
    encoder: str | None = None

    # Whether to write report.html beside results.json.
    report: bool = True

    # Changes to the checkpoint's decoder. See `DecoderOverrides`.
    decoder: DecoderOverrides = field(default_factory=DecoderOverrides)

    # The corpus to score. See `EvaluationDataSettings`.
    data: EvaluationDataSettings = field(default_factory=EvaluationDataSettings)

    def __post_init__(self) -> None:
        require(bool(self.checkpoint), "Say what to evaluate: checkpoint=FILE_OR_RUN_DIR")
        require_positive(batch_size=self.batch_size)

    @property
    def checkpoints(self) -> tuple[str, ...]:
        """`checkpoint` as a tuple, whether it names one model or several."""
        if isinstance(self.checkpoint, str):
            return (self.checkpoint,)
        return self.checkpoint or ()


# The training settings that do not change what a model learns. `speech report` ignores them when it
# groups runs into systems, and a resumed run may change them.
INCIDENTAL_SETTINGS = {
    # Where files are.
    "data.root",
    "data.cache_dir",
    "augment.sound_folder",
    "plugins",
    # These are paths too. If their files change, so do the hashes of the corpus's splits.
    "data.dictionary",
    "data.phones",
    # How the hardware is used.
    "trainer.device",
    "trainer.data_parallel",
    "trainer.eval_batch_size",
    # How the run is saved and monitored.
    "trainer.save_every_steps",
    "trainer.save_every_minutes",
    "trainer.monitor_every_steps",
    "report",
    "tensorboard",
}


def normalise_setting_key(key: str) -> str:
    """Return the key under which to look a training setting up in `INCIDENTAL_SETTINGS`.

    The root of an additional corpus, `data.others.NAME.root`, becomes `data.root`. Every other key
    is returned unchanged.
    """
    return re.sub(r"^data\.others\..+\.root$", "data.root", key)
