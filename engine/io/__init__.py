"""Files in and files out: the only part of the engine that knows about maps and formats."""
