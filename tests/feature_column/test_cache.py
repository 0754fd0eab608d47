import dataclasses

import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tfext import feature_column as fc
from tfext.layers import DenseFeatures


@dataclasses.dataclass(frozen=True)
class Counting(fc.CategoricalColumn):
    calls: list = dataclasses.field(default_factory=list, compare=False)
    result: object = dataclasses.field(default=None, compare=False)
    name, num_buckets = "counting", 2
    parse_example_spec = {"x": tf.io.VarLenFeature(tf.int64)}

    def transform_feature(self, transformation_cache, state_manager):
        self.calls.append(transformation_cache.get("x", state_manager))
        return self.result


def get(features, key="x"):
    return fc.FeatureTransformationCache(features).get(key, None)


@pytest.mark.parametrize("fuse", [True, False])
def test_a_column_is_computed_once_for_all_that_read_it(fuse):
    column = Counting(result=tf.SparseTensor([[0, 0]], [1], [1, 1]))
    readers = [fc.indicator_column(column), fc.embedding_column(column, 2)]
    readers.append(fc.indicator_column(fc.crossed_column([column, "x"], 3)))
    DenseFeatures(readers, fuse=fuse)({"x": [1]})
    assert len(column.calls) == 1


def test_the_features_are_copied():
    features = {"x": [1]}
    cache = fc.FeatureTransformationCache(features)
    features["x"] = [2]
    assert_array_equal(cache.get(fc.numeric_column("x"), None), [[1]])
    assert features == {"x": [2]}


def test_a_column_as_a_key_supplies_its_value():
    source = fc.numeric_column("x")
    assert_array_equal(get({source: [[5.0]], "x": [0]}, fc.bucketized_column(source, [1])), [[1]])


@pytest.mark.parametrize("known_rank", [True, False])
@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(
    ("given", "expected"), [([1, 0, 3], [[1], [0], [3]]), ([[1, 2]], [[1, 2]]), ([[[1]]], [[[1]]])]
)
def test_rank_one_becomes_rank_two(given, expected, sparse, known_rank):
    value = tf.sparse.from_dense(given) if sparse else tf.constant(given)
    kind = tf.SparseTensorSpec if sparse else tf.TensorSpec
    spec = kind([None] * value.shape.rank if known_rank else None, tf.int32)
    result = tf.function(lambda x: get({"x": x}), input_signature=[spec], autograph=False)(value)
    assert isinstance(result, tf.SparseTensor) == sparse
    assert (tf.sparse.to_dense(result) if sparse else result).numpy().tolist() == expected


def test_rank_zero_is_refused():
    with pytest.raises(ValueError, match="'x' cannot have rank 0"):
        get({"x": tf.constant(1)})
    traced = tf.function(
        lambda x: get({"x": x}), input_signature=[tf.TensorSpec(None)], autograph=False
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="'x' cannot have rank 0"):
        traced(1.0)


def test_bad_keys_and_transforms():
    with pytest.raises(ValueError, match="'prise' is not in .* Did you mean 'Price'"):
        get({"Price": [1], "age": [2]}, "prise")
    with pytest.raises(TypeError, match="a feature's name or a FeatureColumn, but got 3"):
        get({3: [1]}, 3)
    with pytest.raises(ValueError, match="'counting' is not supported.*returned None"):
        get({"x": [1]}, Counting())
