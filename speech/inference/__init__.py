"""Use a trained model on recordings. Start reading at recognizer.py.

    recognizer.py         Recognizer, the public interface
    tasks.py              a task class for each of its methods, which processes one recording
    checks.py             clear errors for an argument of a wrong type
    batch/                runs a task on many files, and saves the results in a folder

    acoustic_model.py     what inference needs from a model: a checkpoint or an exported file
    onnx_model.py         an exported file as such a model
    windows.py            the model's log probabilities for a recording of any length
    transcribe.py         phone recognition and posteriorgrams
    alignment/            forced alignment to words or phones
    score.py              pronunciation scores
    scorer.py             the small network that predicts those scores
    mispronunciations.py  which phones were said wrong, and in what way
    stream.py             recognition of live speech
    whisper.py            words for a recording that has no transcript

    results.py            the results that a user gets, which can save themselves
    writers/              the output formats
    records.py            the plain data in a result, which the writers read

No module here imports torch until a checkpoint is loaded, so an exported model runs without it.
"""
