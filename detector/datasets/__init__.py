"""What a folder holds: its images, their labels and its splits."""
