"""Other programs' trained detectors as checkpoints."""
