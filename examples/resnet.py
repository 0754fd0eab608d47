"""ResNet-50 from functions that take only `(x, c)`. Every argument is an override.

python examples/resnet.py
python examples/resnet.py bottleneck=False 'scale*/num_blocks=2'    # ResNet-18
python examples/resnet.py '*/shortcut/use_bias=True' scale3/block1/stride=1
"""

import sys

import keras
import numpy as np
import tensorflow as tf

import tfext

DEFAULTS = {
    "image_size": 64,
    "num_classes": 1000,
    "bottleneck": True,
    "use_bias": False,
    "bn_momentum": 0.9,
    "activation": "relu",
}


def named(c, kind):
    """A layer name that is unique, because the scope's path is."""
    return f"{c.scope.replace('/', '_')}_{kind}"


def conv(x, c):
    return keras.layers.Conv2D(
        c["filters"],
        c["kernel_size"],
        strides=c["stride"],
        padding="same",
        use_bias=c["use_bias"],
        name=named(c, "conv"),
    )(x)


def bn(x, c):
    return keras.layers.BatchNormalization(momentum=c["bn_momentum"], name=named(c, "bn"))(x)


def activation(x, c):
    return keras.layers.Activation(c["activation"], name=named(c, "activation"))(x)


def block(x, c):
    """A residual block. Its 3x3 convolution and its shortcut inherit the block's stride."""
    shortcut = x
    if c["bottleneck"]:
        with tf.name_scope("reduce"):
            c.update(kernel_size=1, stride=1)
            x = activation(bn(conv(x, c), c), c)
    with tf.name_scope("spatial"):
        x = activation(bn(conv(x, c), c), c)
    with tf.name_scope("output"):
        c["stride"] = 1
        if c["bottleneck"]:
            c.update(kernel_size=1, filters=4 * c["filters"])
        x = bn(conv(x, c), c)
    if shortcut.shape != x.shape:
        with tf.name_scope("shortcut"):
            c.update(kernel_size=1, filters=x.shape[-1])
            shortcut = bn(conv(shortcut, c), c)
    return activation(x + shortcut, c)


def stack(x, c):
    """A run of blocks, of which only the first inherits the stack's stride."""
    for number in range(1, c["num_blocks"] + 1):
        with tf.name_scope(f"block{number}"):
            if number > 1:
                c["stride"] = 1
            x = block(x, c)
    return x


def resnet(c):
    images = keras.Input((c["image_size"], c["image_size"], 3))
    with tf.name_scope("scale1"):
        c.update(filters=64, kernel_size=7, stride=2)
        x = activation(bn(conv(images, c), c), c)
        x = keras.layers.MaxPooling2D(3, strides=2, padding="same")(x)
    for scale, num_blocks, filters, stride in [
        ("scale2", 3, 64, 1),
        ("scale3", 4, 128, 2),
        ("scale4", 6, 256, 2),
        ("scale5", 3, 512, 2),
    ]:
        with tf.name_scope(scale):
            c.update(num_blocks=num_blocks, filters=filters, kernel_size=3, stride=stride)
            x = stack(x, c)
    x = keras.layers.GlobalAveragePooling2D()(x)
    return keras.Model(images, keras.layers.Dense(c["num_classes"])(x))


def main(overrides):
    keras.utils.set_random_seed(0)
    c = tfext.Config(DEFAULTS, overrides=overrides)
    model = resnet(c)
    if unused := c.unused_overrides():
        sys.exit(f"Nothing read these overrides: {unused}")
    count = sum(np.prod(weight.shape) for weight in model.trainable_weights)
    print(f"{count:,} trainable parameters")

    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, *model.input_shape[1:])).astype("float32")
    labels = rng.integers(c["num_classes"], size=2)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = keras.optimizers.SGD(1e-7)  # On two images, the untrained gradients are huge.
    model.compile(optimizer, loss, run_eagerly=True)  # One step repays no trace.
    before = model.train_on_batch(images, labels)
    after = loss(labels, model(images, training=True))
    print(f"Loss on two random images: {before:.3f} before a training step, {after:.3f} after")


if __name__ == "__main__":
    main(sys.argv[1:])
