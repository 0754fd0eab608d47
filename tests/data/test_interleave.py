import random
import time

import matplotlib
import numpy as np
import pytest
import tensorflow as tf

from tfext.data import interleave, interleave_order, mix, plot_interleave

matplotlib.use("Agg")
Dataset = tf.data.Dataset
AUTOTUNE = tf.data.AUTOTUNE


def values(dataset):
    return [np.asarray(value).tolist() for value in dataset.as_numpy_iterator()]


def numbered(source, length):
    return Dataset.range(length).map(lambda position: tf.stack([source, position]))


def sources(lengths):
    return Dataset.from_tensor_slices(tf.constant(lengths, tf.int64)).enumerate()


@pytest.mark.parametrize("calls", [None, 2, AUTOTUNE])
@pytest.mark.parametrize(
    ("cycle", "expected"),
    [(2, "111122221122333344443344555555"), (4, "111122223333444411223344555555")],
)
def test_worked_examples(cycle, expected, calls):
    repeated = interleave(
        Dataset.range(1, 6), lambda x: Dataset.from_tensors(x).repeat(6), cycle, 4, calls
    )
    assert "".join(map(str, values(repeated))) == expected
    assert "".join(str(source + 1) for source, _ in interleave_order([6] * 5, cycle, 4)) == expected


@pytest.mark.versions
@pytest.mark.parametrize("calls", [None, AUTOTUNE])
def test_order_is_tensorflows(calls):
    @tf.function(input_signature=[tf.TensorSpec(shape, tf.int64) for shape in ([None], [], [])])
    def stock(lengths, cycle, block):
        inputs = Dataset.from_tensor_slices(lengths).enumerate()
        return inputs.interleave(numbered, cycle, block, calls)

    generator = random.Random(0)
    for _ in range(60):
        lengths = generator.choices([0, 0, 1, 2, 3, 4, 6, 9], k=generator.randrange(8))
        cycle, block = generator.randint(1, 9), generator.randint(1, 4)
        expected = values(stock(tf.constant(lengths, tf.int64), cycle, block))
        assert list(map(list, interleave_order(lengths, cycle, block))) == expected


@pytest.mark.parametrize("calls", [None, 1, 64, AUTOTUNE])
def test_default_cycle_has_one_order_for_any_parallelism(calls):
    lengths = [3, 0, 5, 1, 4, 2]
    dataset = interleave(sources(lengths), numbered, num_parallel_calls=calls)
    assert values(dataset) == list(map(list, interleave_order(lengths, AUTOTUNE)))


def test_only_deterministic_false_lets_a_slow_source_be_overtaken():
    def wait(pair):
        time.sleep(0.1 * (pair.tolist() == [0, 0]))
        return pair

    def slow(source, length):
        return numbered(source, length).map(lambda p: tf.numpy_function(wait, [p], tf.int64))

    lengths = [3, 4, 0, 2]
    expected = list(map(list, interleave_order(lengths, 2)))
    sloppy = tf.data.Options()
    sloppy.deterministic = False
    assert values(interleave(sources(lengths), slow, 2, 1, 2).with_options(sloppy)) == expected
    assert sorted(values(interleave(sources(lengths), slow, 2, 1, 2, False))) == sorted(expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {"cycle_length": 0},
        {"cycle_length": 2.5},
        {"block_length": -1},
        {"num_parallel_calls": 0},
        {"num_parallel_calls": 3, "cycle_length": 2},
    ],
)
def test_bad_arguments_are_named(arguments):
    name, value = next(iter(arguments.items()))
    with pytest.raises(ValueError, match=f"{name}={value}"):
        interleave(sources([1]), numbered, **arguments)


def test_negative_length_is_refused():
    with pytest.raises(ValueError, match=r"lengths\[1\]=-2"):
        interleave_order([1, -2], 2)


def test_plot_has_a_lane_per_slot_and_a_colour_per_source():
    names = ["_a", r"$\broken{$", "c"]
    ax = plot_interleave([3, 1, 2], 2, names=names)
    ax.figure.canvas.draw()
    assert [round(box.get_center()[1]) for box in ax.patches] == [0, 1, 0, 0, 1, 1]
    legend = [patch.get_facecolor() for patch in ax.get_legend().get_patches()]
    assert [legend.index(box.get_facecolor()) for box in ax.patches] == [0, 1, 0, 0, 2, 2]
    assert [label.get_text() for label in ax.get_legend().get_texts()] == names
    assert not plot_interleave([], 2).patches
    with pytest.raises(ValueError, match="at most 5,000"):
        plot_interleave([10**9], 2)
    matplotlib.pyplot.close("all")


def constants(count, length=None):
    return [Dataset.from_tensors(source).repeat(length) for source in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_mix_keeps_the_ratio_in_every_prefix(seed):
    generator = np.random.default_rng(seed)
    weights = generator.dirichlet([0.4] * (2 + seed)) if seed else np.array([3.0, 1.0])
    [chosen] = values(mix(constants(len(weights)), weights).batch(800).take(1))
    counts = np.eye(len(weights))[chosen].cumsum(0)
    assert np.abs(counts - np.outer(np.arange(1, 801), weights / weights.sum())).max() < 1


@pytest.mark.parametrize(
    ("on_exhausted", "expected"),
    [
        ("stop", [0, 10, 1, 11]),
        ("continue", [0, 10, 1, 11, 12, 13]),
        ("repeat", [0, 10, 1, 11, 0, 12, 1, 13, 0, 10]),
    ],
)
def test_mix_when_a_source_runs_out(on_exhausted, expected):
    datasets = [Dataset.range(2), Dataset.range(10, 14), Dataset.range(99, 100)]
    assert values(mix(datasets, [1, 1, 0], on_exhausted=on_exhausted).take(10)) == expected


@pytest.mark.versions
def test_mix_samples_with_a_seed():
    def draw(seed):
        return mix(constants(2), [4, 1], seed=seed).batch(2000).take(1)

    dataset = draw(0)
    assert values(dataset) == values(dataset) == values(draw(0)) != values(draw(1))
    assert np.mean(values(dataset)) == pytest.approx(0.2, abs=0.03)
    everything = mix(constants(2, 5), [4, 1], seed=0, on_exhausted="continue")
    assert sorted(values(everything)) == [0] * 5 + [1] * 5


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, float("nan")]])
def test_mix_refuses_bad_weights(weights):
    with pytest.raises(ValueError, match="`weights`"):
        mix(constants(2), weights)
