"""The words of a text."""

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, State
from tfext._columns.keys import DerivedFeature
from tfext._columns.registry import built_in
from tfext._core import Field, as_sparse, guard

_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"


@built_in
class Tokens(DerivedFeature):
    key: str

    name = property(lambda self: f"{self.key}_tokens")
    dtype = output_dtype = tf.string

    def fields(self) -> list[Field]:
        return [Field(self.key, tf.string, None, categorical=True)]

    def _id_rule(self) -> object:
        return "tokens"

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tf.SparseTensor:
        feature = transformation_cache.get(self.key, state_manager)
        texts = tf.sparse.reorder(as_sparse(checks.category_input(self.name, tf.string, feature)))
        spaced = tf.strings.regex_replace(self._checked(texts.values), _BETWEEN_WORDS, " ")
        words = tf.raw_ops.StringSplitV2(input=_lower(spaced), sep="")
        rows = tf.gather(texts.indices[:, 0], words.indices[:, 0])
        steps = tf.range(tf.size(rows, tf.int64)) - tf.searchsorted(rows, rows, out_type=tf.int64)
        shape = tf.stack([texts.dense_shape[0], tf.maximum(tf.reduce_max(steps + 1), 0)])
        return tf.SparseTensor(tf.stack([rows, steps], 1), words.values, shape)

    def _checked(self, texts: tf.Tensor) -> tf.Tensor:
        """Text in another encoding would fall apart at each accent."""
        mended = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        broken = tf.not_equal(mended, texts)
        start, fix = f"Feature {self.key!r} has the value '", "', which is not UTF-8. Convert it."
        return guard(texts, tf.reduce_any(broken), lambda: [start, mended[broken][0], fix])


def _lower(texts: tf.Tensor) -> tf.Tensor:
    # The op follows the machine's locale, and Turkish has rules of its own for these two letters.
    texts = tf.strings.regex_replace(tf.strings.lower(texts), "\u0130", "i\u0307")
    return tf.strings.lower(texts, "utf-8")


def tokens(key: str) -> Tokens:
    """The lower-case words of a text, to use as the key of a categorical column or a cross.

    A word is a run of letters, digits and combining marks, in any script. The words of a row's
    several texts follow one another. Its name is `key` followed by "_tokens".

    >>> words = fc.categorical_column_with_vocabulary_list(fc.tokens("title"), ["red", "shoe"])
    >>> layer = tfext.layers.DenseFeatures([fc.indicator_column(words)])
    >>> layer({"title": ["Red shoe, red"]}).numpy()
    array([[2., 1.]], dtype=float32)

    Args:
        key: The name of a feature of UTF-8 text.
    """
    return Tokens(checks.raw_key(key))
