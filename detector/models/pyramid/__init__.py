"""What fitted models add to the papers' networks. Read neck.py, head.py and loss.py in that order."""
