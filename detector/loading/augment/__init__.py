"""From an image and its boxes to a training sample."""
