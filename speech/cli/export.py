"""`speech export`: a checkpoint as one ONNX file."""

from argparse import Namespace

from speech.exporting import run


def export(options: Namespace) -> int:
    difference = run.export(options.checkpoint, options.out, plugins=options.plugin)
    megabytes = options.out.stat().st_size / 1e6
    print(
        f"Wrote {options.out} ({megabytes:.1f} MB). "
        f"In ONNX Runtime, its posteriors are within {difference:.0e} of the checkpoint's."
    )
    return 0
