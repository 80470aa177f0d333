"""What configs and checkpoints record: checked plain data, plugin files and versions."""
