"""The Model, and the checkpoints and run folders that hold one."""
