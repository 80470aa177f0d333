"""The speakers and sizes of the standard splits of TIMIT, the TIMIT sample and Mini LibriSpeech.

The TIMIT sample is the free subset of TIMIT that NLTK distributes.
"""

from typing import NamedTuple

TIMIT_SPEAKER_COUNT = 630

# TIMIT's 50 dev speakers, as in Kaldi's recipe egs/timit/s5. They are in the corpus's TEST folder.
DEV_SPEAKERS = tuple(
    """fadg0 faks0 fcal1 fcmh0 fdac1 fdms0 fdrw0 fedw0 fgjd0 fjem0 fjmg0 fjsj0 fkms0 fmah0
    fmml0 fnmr0 frew0 fsem0 majc0 mbdg0 mbns0 mbwm0 mcsh0 mdlf0 mdls0 mdvc0 mers0 mgjf0
    mglb0 mgwt0 mjar0 mjfc0 mjsw0 mmdb1 mmdm2 mmjr0 mmwh0 mpdf0 mrcs0 mreb0 mrjm4 mrjr0
    mroa0 mrtk0 mrws1 mtaa0 mtdt0 mteb0 mthc0 mwjg0""".split()
)

# The 24 speakers of TIMIT's core test set, on which phone error rates are published.
CORE_TEST_SPEAKERS = tuple(
    """fdhc0 felc0 fjlm0 fmgd0 fmld0 fnlp0 fpas0 fpkt0 mbpm0 mcmj0 mdab0 mgrt0 mjdh0 mjln0
    mjmp0 mklt0 mlll0 mlnt0 mnjm0 mpam0 mtas1 mtls0 mwbt0 mwew0""".split()
)

# All 16 speakers of the TIMIT sample are in TIMIT's TRAIN folder, so this project chose this split.
SAMPLE_SPLITS = {
    "train": set("faem0 falk0 fapb0 fbcg1 ftlg0 madd0 maeb0 marc0 mbcg0 mcpm0".split()),
    "dev": {"falr0", "mbma1"},
    "test": {"fblv0", "fvmh0", "madc0", "mbgt0"},
}
SAMPLE_SPEAKERS = SAMPLE_SPLITS["train"] | SAMPLE_SPLITS["dev"] | SAMPLE_SPLITS["test"]

# Mini LibriSpeech's train-clean-5 has no dev or test speakers, so this project chose some.
MINI_LIBRISPEECH_SPEAKERS = set(
    """19 32 118 163 226 332 460 669 1088 1737 1867 1898 1970 2136 2416 3242 3526 3664 3947
    4640 4680 5789 6272 6848 7312 7367 7859 8629""".split()
)
MINI_LIBRISPEECH_DEV_SPEAKERS = ("3947", "6848")
MINI_LIBRISPEECH_TEST_SPEAKERS = ("1898", "5789", "2136", "7312")


class SplitSize(NamedTuple):
    """How many utterances a complete split has, and how many reference phones, if that is known."""

    utterances: int
    phones: int | None = None


# By corpus, and then by split. "test_full" is all of TIMIT's TEST folder. If a split has another
# size, the results are marked as non-standard.
STANDARD_SPLIT_SIZES = {
    "timit": {
        "train": SplitSize(utterances=3696),
        "dev": SplitSize(utterances=400, phones=15057),
        "test": SplitSize(utterances=192, phones=7215),
        "test_full": SplitSize(utterances=1344),
    },
    "sample": {
        "train": SplitSize(utterances=80, phones=3036),
        "dev": SplitSize(utterances=16, phones=605),
        "test": SplitSize(utterances=32, phones=1252),
    },
}
