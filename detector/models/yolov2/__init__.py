"""YOLOv2: Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", CVPR 2017, arXiv:1612.08242.

Read head.py, target.py and loss.py in that order. docs/yolov2.md illustrates them.
"""
