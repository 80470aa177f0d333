"""An exported model without torch: python run_onnx.py model.onnx recording.wav"""

import json
import sys

import numpy as np
import onnxruntime
import soundfile

session = onnxruntime.InferenceSession(sys.argv[1])
about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
samples, rate = soundfile.read(sys.argv[2], dtype="float32", always_2d=True)
if rate != about["sample_rate"]:
    sys.exit(f"{sys.argv[2]}: resample it to {about['sample_rate']} Hz.")
(probabilities,) = session.run(["probabilities"], {"samples": samples.mean(1)[None]})
best = probabilities[0].argmax(1)
for frame in np.flatnonzero(np.diff(best, prepend=-1)):
    print(f"{frame * about['hop_seconds']:.2f} {about['phones'][best[frame]]}")
