"""What fitted models add to the papers' networks. Read neck.py, head.py, loss.py and yolo_loss.py in that order."""
