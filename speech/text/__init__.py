"""Text and phones: from a transcript to pronunciations, and the files that hold labels.

Training and alignment share one text front end. Start with front_end.py.

    front_end.py      A transcript becomes tokens, each with the ways to say it
    non_speech.py     Finds what may not be speech, such as [laughter] and HOST:
    words.py          Finds the words between punctuation marks
    normalisation.py  English text normalisation: numbers, signs and abbreviations become words
    lexicon.py        A word becomes phones, from a dictionary or by G2P
    speller.py        Writes those phones as a model does
    dictionary.py     Reads the user's pronunciation dictionary, and CMUdict
    g2p.py            Grapheme-to-phoneme conversion (G2P), with eSpeak NG
    languages.py      The codes that name a language

Phone sets:

    inventory.py      A model's phones, and their mappings to other phone sets
    phone_sets.py     Builds an inventory, and matches labels to its phones
    phone_map.py      Maps the phones of another language to a model's
    ipa.py            Divides IPA into words and phones
    arpabet.py        ARPAbet, and its conversion to and from IPA
    timit.py          TIMIT's phones and label files
    syllables.py      Vowels, stress and syllable boundaries

Files:

    transcripts.py       Finds and reads the transcript of a recording
    label_files.py       Files with a timed word or phone on each line
    textgrid.py          Praat's TextGrids
    transcript_tiers.py  Chooses the tiers of a TextGrid that hold the transcript
    subtitle_files.py    The cues and times of SRT, WebVTT and ASS subtitles
    subtitles.py         The spoken lines of those cues

This package imports no torch.
"""
