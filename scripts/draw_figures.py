"""Draws the figures in docs/ with the code that training and evaluation run."""

from figures import nms, scoring, sizes, ssd, yolov2

if __name__ == "__main__":
    for topic in (ssd, yolov2, nms, scoring, sizes):
        topic.draw()
