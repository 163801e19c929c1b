"""What a user's folder holds: its format, images, labels and splits."""
