"""The sample pictures that the networks are scaled on and recorded with."""

import numpy as np

PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "hubble_deep_field")
IMAGENET_MEAN, IMAGENET_STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def picture(name, height, width):
    """One of scikit-image's sample pictures as 1 x H x W x 3 RGB, whole numbers from 0 to 255."""
    from PIL import Image
    from skimage import data

    image = Image.fromarray(getattr(data, name)()).convert("RGB")
    return np.asarray(image.resize((width, height), Image.BILINEAR), np.float32)[None]


def photos(size):
    """The batch that seeded weights are scaled on. Its first picture is the recorded input."""
    return np.concatenate([picture(name, size, size) for name in PHOTOS])


def nchw(x):
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


def imagenet(x):
    return nchw((x / 255 - IMAGENET_MEAN) / IMAGENET_STD)


def luma(x):
    return (x * np.float32([0.299, 0.587, 0.114])).sum(3, keepdims=True) / 255
