"""Reading weight files, and moving weights between models."""
