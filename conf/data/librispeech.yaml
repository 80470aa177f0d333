# LibriSpeech's layout. With no data.root, Mini LibriSpeech is downloaded.
source: librispeech
