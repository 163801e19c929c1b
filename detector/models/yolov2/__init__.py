"""YOLOv2: head, target building and loss."""
