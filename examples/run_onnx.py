"""Print phones and their start times without torch: python run_onnx.py MODEL.onnx AUDIO.wav"""

import json
import sys

import numpy as np
import onnxruntime
import soundfile

session = onnxruntime.InferenceSession(sys.argv[1])
json_metadata = session.get_modelmeta().custom_metadata_map
metadata = {key: json.loads(text) for key, text in json_metadata.items()}
samples, sample_rate = soundfile.read(sys.argv[2], dtype="float32", always_2d=True)
if sample_rate != metadata["sample_rate"]:
    sys.exit(f"{sys.argv[2]}: resample it to {metadata['sample_rate']} Hz.")
(probabilities,) = session.run(["probabilities"], {"samples": samples.mean(axis=1)[None]})
phone_indices = probabilities[0].argmax(axis=1)  # `probabilities` is (batch, frames, phones).
for frame in np.flatnonzero(np.diff(phone_indices, prepend=-1)):  # Where the best phone changes.
    print(f"{frame * metadata['hop_seconds']:.2f} {metadata['phones'][phone_indices[frame]]}")
