"""A download from Hugging Face is announced once, and a cached model causes no network use."""

import hashlib
import importlib
import logging
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from conftest import make_encoder
from tiny_whisper import write_tiny_whisper

from speech.errors import ConfigError
from speech.features.build import build_extractor
from speech.features.encoders import load_encoder
from speech.features.settings import FeatureSettings
from speech.huggingface import load_pretrained
from speech.inference.whisper import Whisper

MODEL_ID = "someone/encoder"
ANNOUNCEMENT = f"Downloading {MODEL_ID} from Hugging Face"
COMMIT = "a" * 40


class FakeHub:
    """Answers huggingface_hub's HTTP requests in this process, with the files of one folder."""

    def __init__(self, folder, http_library):
        self.folder = folder
        self.http_library = http_library
        self.is_reachable = True
        self.requests = []

    def forget_requests(self):
        """Start counting again, as a new process would."""
        self.requests.clear()
        # Some versions of huggingface_hub fetch a list for their telemetry, once in each process.
        telemetry = sys.modules.get("huggingface_hub.utils._detect_agent")
        if telemetry is not None:
            telemetry._registry = None

    def respond(self, request):
        path = request.url.path
        self.requests.append(path)
        response_class = self.http_library.Response
        if not self.is_reachable:
            raise self.http_library.ConnectError("There is no network.")
        if path == f"/api/models/{MODEL_ID}":
            return response_class(200, json={"id": MODEL_ID, "sha": COMMIT})
        if path.startswith(f"/api/models/{MODEL_ID}/tree/"):  # A tokenizer looks for templates.
            return response_class(200, json=[])
        if not path.startswith(f"/{MODEL_ID}/resolve/"):
            return response_class(404, headers={"X-Error-Code": "RepoNotFound"})

        file = self.folder / path.rpartition("/")[2]
        headers = {"X-Repo-Commit": COMMIT}
        if not file.is_file():
            return response_class(404, headers={**headers, "X-Error-Code": "EntryNotFound"})
        content = file.read_bytes()
        headers["ETag"] = hashlib.sha256(content).hexdigest()
        return response_class(200, headers=headers, content=content)


@pytest.fixture
def hub(tmp_path, monkeypatch, caplog):
    """Give huggingface_hub an empty cache, and a FakeHub in place of the network."""
    import huggingface_hub
    from huggingface_hub.utils._http import default_client_factory

    # The name of the HTTP library depends on the version of huggingface_hub.
    library_name = type(huggingface_hub.get_session()).__module__.partition(".")[0]
    http_library = importlib.import_module(library_name)
    fake_hub = FakeHub(make_encoder(tmp_path / "repository", seed=0, layers=1), http_library)
    transport = http_library.MockTransport(fake_hub.respond)
    huggingface_hub.set_client_factory(lambda: http_library.Client(transport=transport))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    caplog.set_level(logging.INFO, logger="speech")
    yield fake_hub
    huggingface_hub.set_client_factory(default_client_factory)


def add_preprocessor_config(hub):
    import transformers

    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(hub.folder)


def load_extractor():
    """Load the encoder's weights and its preprocessor, as the start of a run does."""
    settings = FeatureSettings("wav2vec2", encoder=MODEL_ID, layers=(1,))
    extractor = build_extractor(settings, torch.device("cpu"))
    for thread in threading.enumerate():
        if "conversion" in thread.name:  # Its requests count too.
            thread.join()
    return extractor


@pytest.mark.parametrize("has_preprocessor", [True, False])
def test_a_model_is_announced_once_and_then_needs_no_network(hub, caplog, has_preprocessor):
    if has_preprocessor:
        add_preprocessor_config(hub)
    downloaded = load_extractor()
    assert downloaded.state_dict()["normalises"] != has_preprocessor

    hub.forget_requests()
    assert load_extractor().state_dict() == downloaded.state_dict()
    assert hub.requests == []
    assert caplog.text.count(ANNOUNCEMENT) == 1


def test_a_download_states_its_size_and_has_a_progress_bar(hub, caplog, capsys, monkeypatch):
    monkeypatch.setenv("TQDM_POSITION", "-1")  # This shows the bar without a terminal.
    load_encoder(MODEL_ID)
    kilobytes = (hub.folder / "model.safetensors").stat().st_size / 1000
    assert f"{ANNOUNCEMENT} ({kilobytes:.1f}kB)" in caplog.text
    assert "model.safetensors: 100%" in capsys.readouterr().err


def test_weights_in_several_files_are_announced_without_a_size(hub, caplog):
    encoder = load_encoder(str(hub.folder))
    (hub.folder / "model.safetensors").unlink()
    encoder.save_pretrained(hub.folder, max_shard_size="10KB")
    with suppress(ConfigError):  # The fake hub cannot list the files of the repository.
        load_encoder(MODEL_ID)
    assert f"{ANNOUNCEMENT} (size unknown)" in caplog.text


def test_cached_weights_in_the_pytorch_format_need_no_network(hub, caplog):
    from safetensors.torch import load_file

    safetensors_path = hub.folder / "model.safetensors"
    torch.save(load_file(safetensors_path), hub.folder / "pytorch_model.bin")
    safetensors_path.unlink()
    load_extractor()

    hub.forget_requests()
    load_extractor()
    assert hub.requests == []
    assert caplog.text.count(ANNOUNCEMENT) == 1


def test_a_preprocessor_that_is_not_cached_yet_is_still_used(hub, caplog):
    add_preprocessor_config(hub)
    load_encoder(MODEL_ID)
    assert load_extractor().state_dict()["normalises"] is False
    assert caplog.text.count(ANNOUNCEMENT) == 1


def test_nothing_is_announced_for_a_name_that_does_not_exist(hub, caplog):
    for name in ("someone/misspelt", str(Path("moved").absolute())):
        with pytest.raises(ConfigError, match="cannot be loaded"):
            load_encoder(name)
    assert "Downloading" not in caplog.text


def test_nothing_is_announced_without_a_network(hub, caplog):
    class NeverCached:
        @staticmethod
        def from_pretrained(name, **options):
            raise OSError("The files are not in the cache.")

    hub.is_reachable = False
    with pytest.raises(OSError, match="not in the cache"):
        load_pretrained(NeverCached, MODEL_ID)
    assert "Downloading" not in caplog.text


def test_a_checkpoint_names_a_cached_encoder_by_its_id(hub):
    load_encoder(MODEL_ID)
    settings = FeatureSettings("wav2vec2", encoder=MODEL_ID, finetune=True)
    stored_config = build_extractor(settings, torch.device("cpu")).state_dict()["config"]
    assert MODEL_ID in stored_config
    assert COMMIT not in stored_config


def test_an_interrupted_download_is_announced_when_it_continues(hub, caplog):
    import huggingface_hub

    huggingface_hub.hf_hub_download(MODEL_ID, "config.json")
    load_extractor()
    assert caplog.text.count(ANNOUNCEMENT) == 1


@pytest.mark.parametrize("missing_files", ["tokenizer*", "generation_config.json", "*processor*"])
def test_an_interrupted_download_of_whisper_is_completed(hub, tmp_path, missing_files):
    import huggingface_hub

    hub.folder = write_tiny_whisper(tmp_path / "whisper")
    for file in hub.folder.iterdir():
        if not file.match(missing_files):
            huggingface_hub.hf_hub_download(MODEL_ID, file.name)

    whisper = load_pretrained(Whisper, MODEL_ID)
    assert whisper.processor.decode([0]).strip() == "la"
    assert whisper.is_multilingual

    hub.forget_requests()
    load_pretrained(Whisper, MODEL_ID)
    assert hub.requests == []
