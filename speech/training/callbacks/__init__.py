"""Callbacks: what happens around the training steps.

- base.py: the hooks, the wrappers that schedule a callback, and the registry.
- standard.py: the callbacks of a run, in the order of their calls.
- weights.py: averaging the weights, and freezing a pretrained encoder.
- evaluation.py: scoring the dev split, early stopping, and halving the learning rate.
- monitoring.py: metrics.jsonl, TensorBoard, the progress bar and the log line of each epoch.
- saving.py: the checkpoints, the final results, and stopping on a signal.
"""
