"""The process and its machine: devices, logs, seeds, plugins, compiled loops and plain data."""
