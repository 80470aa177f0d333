"""Checking a run's settings and resolving its paths, before any slow work starts."""

from dataclasses import replace
from pathlib import Path

from speech.data.acoustics import list_noise_files
from speech.data.corpora.combining import locate_other_corpus
from speech.data.corpora.corpus import CorpusFolder
from speech.data.corpora.formats.timit_tree import TimitTree
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import refuse_writing_into
from speech.errors import require, setting
from speech.files import expand_path
from speech.model.ready import find_ready_model
from speech.training.callbacks.metrics import import_tensorboard
from speech.training.run_setup import create_head, create_network
from speech.training.settings import TrainConfig

CorpusLocation = TimitTree | CorpusFolder

# These augmentations cut or mix utterances, so the audio no longer matches its phone sequence.
FRAME_LOSS_ONLY_AUGMENTATIONS = ("crop_frames", "cutmix_probability", "excerpt_probability")


def check_config(config: TrainConfig) -> None:
    """Raise now for wrong settings that would otherwise fail after the features are computed.

    The network and the head (the module that computes the loss) check their own arguments, so one
    of each is built and discarded.
    """
    head = create_head(config.loss)
    head.decoder_class(config.decoder.kind)  # It raises if the head has no such decoder.
    if head.uses_sequence:
        for key in FRAME_LOSS_ONLY_AUGMENTATIONS:
            require(
                not getattr(config.augment, key),
                f"augment.{key} needs loss=frame, or another loss of frames. Set augment.{key}=0.",
            )
    features = config.features
    if features.kind != "wav2vec2":  # An encoder's output size is known only once it is loaded.
        # `deltas` is 0, 1 or 2, and `stack` is the number of frames that are joined into one.
        input_dim = (1 + features.deltas) * features.filterbank_bins * features.stack
        create_network(config.model, features.filterbank_bins, input_dim, head.width)
    if config.augment.sound_probability:
        list_noise_files(config.augment.sound_folder)  # It raises if there are none.
    if config.tensorboard:
        import_tensorboard()


def resolve_paths(
    config: TrainConfig, corpus_location: CorpusLocation, run_folder: Path
) -> TrainConfig:
    """Return the config with absolute paths, and refuse to write into any of its corpora.

    With absolute paths, the run can be resumed or evaluated from any working directory.
    """
    other_locations = {name: locate_other_corpus(config.data, name) for name in config.data.others}
    for location in (corpus_location, *other_locations.values()):
        refuse_writing_into(location, run_folder, setting("folder"))
        refuse_writing_into(location, config.data.cache, "data.cache_dir")

    encoder = config.features.encoder
    if expand_path(encoder).is_dir():  # Otherwise it is a Hugging Face id.
        encoder = _make_absolute(encoder)
    init_from = config.init_from
    # A ready model is a pretrained one that comes with this package. Its name is not a path.
    if init_from and not find_ready_model(expand_path(init_from)):
        init_from = _make_absolute(init_from)
    sound_folder = _make_absolute_if_set(config.augment.sound_folder)
    return replace(
        config,
        data=_resolve_data_paths(config.data, corpus_location, other_locations),
        augment=replace(config.augment, sound_folder=sound_folder),
        features=replace(config.features, encoder=encoder),
        plugins=tuple(_make_absolute(plugin) for plugin in config.plugins),
        init_from=init_from,
    )


def _resolve_data_paths(
    settings: DataSettings, location: CorpusLocation, other_locations: dict[str, CorpusLocation]
) -> DataSettings:
    """Return data settings that name the corpora that were found, so that no search is repeated."""
    source = settings.source
    if isinstance(location, CorpusFolder):
        source = location.source
    elif location.is_generated:
        source = "synthetic"
    others = {
        name: replace(other_corpus, root=str(other_locations[name].location))
        for name, other_corpus in settings.others.items()
    }
    return replace(
        settings,
        root=str(location.location),
        source=source,
        dictionary=_make_absolute_if_set(settings.dictionary),
        phones=_make_absolute_if_set(settings.phones),
        others=others,
    )


def _make_absolute(path: str) -> str:
    return str(expand_path(path).resolve())


def _make_absolute_if_set(path: str | None) -> str | None:
    return _make_absolute(path) if path else path
