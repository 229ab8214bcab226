"""From a network's outputs to classes, boxes, keypoints and masks, with NumPy alone."""
