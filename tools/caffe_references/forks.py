"""The layers of forks that OpenCV knows too. Its Axpy exchanges two bottoms, so that one is left out."""

from tools.caffe_references.recording import ForkCase


def record_all():
    with ForkCase("fork_layers") as c:
        x = c.input(1, 4, 5, 5)
        c.layer("Permute", x, "permute", "order: 0 order: 2 order: 3 order: 1")
        c.layer("ShuffleChannel", x, "shuffle_channel", "group: 2")
        c.layer("ReLU6", c.layer("Power", x, "power", "scale: 5"))
        c.layer("Swish", x)
        c.layer("Mish", x)
        c.layer("Pooling", x, "pooling", "pool: AVE kernel_size: 2 stride: 2 ceil_mode: false")
        c.layer("Dropout", x, "dropout", "dropout_ratio: 0.3 scale_train: false")
        depthwise = "num_output: 4 group: 4 kernel_size: 3 bias_term: false"
        c.layer("ConvolutionDepthwise", x, "convolution", depthwise, blobs=[c.noise(4, 1, 3, 3)])
        c.layer("Normalize", x, "norm", "across_spatial: false channel_shared: false", blobs=[c.noise(4)])
        c.layer("Normalize", x, "norm", "across_spatial: true channel_shared: true", blobs=[c.noise(1)])
        c.layer("Interp", x, "interp", "height: 8 width: 3")
        c.layer("Reorg", c.input(1, 8, 4, 2), "reorg", "stride: 2")
    with ForkCase("fork_priors") as c:
        bottoms = f"{c.input(1, 1, 2, 3)} {c.input(1, 1, 20, 30)}"
        variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
        for options in (
            "min_size: 4 min_size: 8 max_size: 9 max_size: 12 aspect_ratio: 2 aspect_ratio: 3 flip: true clip: false",
            "min_size: 14 aspect_ratio: 2 flip: false clip: true step: 8 offset: 0.3",
            "width: 4 width: 9 height: 6 height: 3 clip: false step_h: 5 step_w: 6",
        ):
            c.layer("PriorBox", bottoms, "prior_box", f"{options} {variances}")
