"""The words of a text, and the items of a list that is written as one text."""

import dataclasses

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, State
from tfext._columns.keys import DerivedFeature
from tfext._columns.parsing import any_of, clean, refuse
from tfext._columns.protocol import built_in
from tfext._columns.serialization import OPTIONAL
from tfext._core import Feature, Field, as_sparse, is_present

_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"
_BRACKETS = r"""^\s*[\[{]\s*['"]?|['"]?\s*[\]}]\s*$"""
_BETWEEN_QUOTED = r"""['"][\s,]+['"]"""


@built_in
class Tokens(DerivedFeature):
    key: str
    clean: bool = dataclasses.field(default=False, metadata=OPTIONAL)

    dtype = output_dtype = tf.string

    @property
    def name(self) -> str:
        return f"{self.key}_tokens"

    def fields(self) -> list[Field]:
        return [Field(self.key, tf.string, None, categorical=True, parsed=True)]

    def _id_rule(self) -> object:
        return "cleaned tokens" if self.clean else "tokens"

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tf.SparseTensor:
        texts = _in_order(transformation_cache.get(self.key, state_manager))
        values = clean(self.key, texts.values) if self.clean else texts.values
        values = self._checked(checks.category_input(self.name, tf.string, values))
        spaced = tf.strings.regex_replace(values, _BETWEEN_WORDS, " ")
        words = tf.raw_ops.StringSplitV2(input=_lower(spaced), sep="")
        return _by_row(texts, words.indices[:, 0], words.values)

    def _checked(self, texts: tf.Tensor) -> tf.Tensor:
        """Text in another encoding would fall apart at each accent."""
        broken = tf.not_equal(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), texts)
        return refuse(self.key, texts, broken, texts, "is not UTF-8. Convert it.")


@built_in
class Items(DerivedFeature):
    key: str
    separator: str

    dtype = output_dtype = tf.string

    @property
    def name(self) -> str:
        return self.key

    def fields(self) -> list[Field]:
        return [Field(self.key, tf.string, None, categorical=True, parsed=True)]

    def _id_rule(self) -> object:
        return ["items", self.separator]

    def transform_feature(
        self, transformation_cache: Cache, state_manager: State
    ) -> tf.SparseTensor:
        texts = _in_order(transformation_cache.get(self.key, state_manager))
        inside = tf.strings.regex_replace(clean(self.key, texts.values), _BRACKETS, "")
        between = rf"""{_BETWEEN_QUOTED}|['"]?\s*{any_of([self.separator])}\s*['"]?"""
        pieces = tf.raw_ops.StringSplitV2(
            input=tf.strings.regex_replace(inside, between, "\n"), sep="\n"
        )
        values = clean(self.key, pieces.values)
        present = tf.where(is_present(values))
        return _by_row(
            texts, tf.gather_nd(pieces.indices[:, 0], present), tf.gather_nd(values, present)
        )


def _in_order(feature: Feature) -> tf.SparseTensor:
    return tf.sparse.reorder(as_sparse(feature))


def _by_row(texts: tf.SparseTensor, owners: tf.Tensor, pieces: tf.Tensor) -> tf.SparseTensor:
    """`[B, pieces]`, from the pieces of all texts and the number of the text that each is from."""
    rows = tf.gather(texts.indices[:, 0], owners)
    steps = tf.range(tf.size(rows, tf.int64)) - tf.searchsorted(rows, rows, out_type=tf.int64)
    shape = tf.stack([texts.dense_shape[0], tf.maximum(tf.reduce_max(steps + 1), 0)])
    return tf.SparseTensor(tf.stack([rows, steps], 1), pieces, shape)


def _lower(texts: tf.Tensor) -> tf.Tensor:
    # The op follows the machine's locale, and Turkish has rules of its own for these two letters.
    texts = tf.strings.regex_replace(tf.strings.lower(texts), "\u0130", "i\u0307")
    return tf.strings.lower(texts, "utf-8")


def tokens(key: str, *, clean: bool = False) -> Tokens:
    """The lower-case words of a text, to use as the key of a categorical column or a cross.

    A word is a run of letters, digits and combining marks, in any script. The words of a row's
    several texts follow one another. Its name is `key` followed by "_tokens".

    >>> words = fc.categorical_column_with_vocabulary_list(fc.tokens("title"), ["red", "shoe"])
    >>> layer = tfext.layers.DenseFeatures([fc.indicator_column(words)])
    >>> layer({"title": ["Red shoe, red"]}).numpy()
    array([[2., 1.]], dtype=float32)

    Args:
        key: The name of a feature of UTF-8 text.
        clean: Whether the text is `cleaned` first, so that one such as `N/A` has no words.
    """
    return Tokens(checks.raw_key(key), bool(clean))


def items(key: str, separator: str = ",") -> Items:
    """The values of a list that is written as one text, each `cleaned`, to use as a key.

    Brackets and quotes around them go, so a list that Python or JSON printed works too, and so
    does a feature that holds real lists. Its name is `key`.

    >>> genres = fc.categorical_column_with_vocabulary_list(fc.items("genres", "|"), ["a", "b"])
    >>> layer = tfext.layers.DenseFeatures([fc.indicator_column(genres)])
    >>> layer({"genres": ["a|b", "['b']"]}).numpy().tolist()
    [[1.0, 1.0], [0.0, 1.0]]

    Args:
        key: The feature's name.
        separator: The text between the values.
    """
    if not (isinstance(separator, str) and separator):
        raise ValueError(f"`separator` must be some text. Received: separator={separator!r}")
    return Items(checks.raw_key(key), separator)
