"""What a run says about the size of the feature cache, and running without the cache."""

import re
import shutil
from pathlib import Path

import pytest
from conftest import assert_same_run


@pytest.mark.slow
def test_the_cache_says_its_size_and_can_be_turned_off(speech, tiny):
    log = speech("train", *tiny, "data.cache_dir=cache", "hydra.run.dir=cached").err
    actual_bytes = sum(path.stat().st_size for path in Path("cache").rglob("*.f32"))
    logged_kilobytes = sum(float(number) for number in re.findall(r"take ([\d.]+) ?kB", log))
    assert 1000 * logged_kilobytes == pytest.approx(actual_bytes, rel=0.01)

    speech("train", *tiny, "data.cache_dir=null", "hydra.run.dir=uncached")
    speech("evaluate", "uncached", "data.cache_dir=null", "report=false")
    assert_same_run("cached", "uncached")
    assert not Path("data").exists()


def test_a_full_disk_suggests_turning_the_cache_off(speech, tiny, monkeypatch):
    nearly_full_disk = shutil._ntuple_diskusage(total=9, used=0, free=9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full_disk)
    assert "data.cache_dir=null" in speech("train", *tiny, "data.cache_dir=full", fails=True).err
