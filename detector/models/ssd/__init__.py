"""SSD: Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.

Read priors.py, head.py, output.py, matching.py and loss.py in that order. docs/ssd.md illustrates them.
"""
