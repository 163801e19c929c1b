"""Other programs' models as checkpoints, and checkpoints in the forms that other programs run."""
