"""Features that read a category, a number, a list or words from a text, however it is spelled.

A file gives text, pandas turns some of it into numbers or nulls, and a request may hold either. The
model undoes those differences with TensorFlow's own ops, so that a server does too.
"""

import abc
import dataclasses
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, State
from tfext._columns.built_in import DerivedFeature, built_in
from tfext._columns.running import as_text
from tfext._columns.serialization import OPTIONAL
from tfext._core import (
    MISSING_WORDS,
    Feature,
    Field,
    as_sparse,
    guard_values,
    is_present,
    one_of,
    words,
)

SPACE = r"[\s\x{a0}\x{202f}]"
_MANY_TEXTS = 1024
_EXACT = {tf.float16: 2**11, tf.bfloat16: 2**8, tf.float32: 2**24, tf.float64: 2**53}


def any_of(texts: Iterable[str]) -> str:
    """A pattern for just these texts."""
    return "|".join(re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", text) for text in texts)


class ValueByValue(DerivedFeature):
    """A derived feature that has one value, or none, for each value of its raw feature."""

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Feature:
        feature = transformation_cache.get(self.key, state_manager)
        if not isinstance(feature, tf.SparseTensor):
            return self._converted(feature)
        values = self._converted(feature.values)
        return tf.sparse.retain(feature.with_values(values), is_present(values))

    def _converted(self, values: tf.Tensor) -> tf.Tensor:
        """The converted values. Of many texts, each distinct one is parsed once."""
        is_text = values.dtype == tf.string and tf.executing_eagerly()
        if not is_text or values.shape.num_elements() < _MANY_TEXTS:
            return self._convert(values)
        distinct, places = tf.unique(tf.reshape(values, [-1]))
        return tf.gather(self._convert(distinct), tf.reshape(places, values.shape))

    @abc.abstractmethod
    def _convert(self, values: tf.Tensor) -> tf.Tensor:
        """The derived values of a dense tensor, with "", -1 or NaN for none."""


def refuse(key: str, result: tf.Tensor, bad: tf.Tensor, given: tf.Tensor, fix: str) -> tf.Tensor:
    """`result`, or an error that shows the first of the `given` values that is `bad`."""
    return guard_values(result, bad, given, f"Feature {key!r} has the value '", f"', which {fix}")


def is_missing(text: tf.Tensor, missing: Sequence[str]) -> tf.Tensor:
    """Where `text` is blank, a usual word for no value in any case, or one of `missing`."""
    no_value = any_of(["", *MISSING_WORDS, *missing])
    return tf.strings.regex_full_match(text, f"{SPACE}*(?i:{no_value}){SPACE}*")


def checked_missing(missing: Sequence[str]) -> tuple[str, ...]:
    words("missing", missing)
    return tuple(missing)


# One pattern, since each pass over a column's text costs about as much as hashing it. Its groups
# hold the sign, the digits and the fraction of a number, and all else that it matches is dropped.
_NUMERAL = r"(?:\+|(-))?0*(\d+)(?:(\.\d*[1-9])0*|\.0*)?(?:e0)?"
_NO_VALUE = rf"{any_of(MISSING_WORDS)}|-0*1(?:\.0*)?"
_UNCLEAN = f"^{SPACE}*(?:{_NO_VALUE}|{_NUMERAL}){SPACE}*$|^{SPACE}+|{SPACE}+$"


def clean(key: str, values: tf.Tensor) -> tf.Tensor:
    """The one text of each category, or "" for none."""
    if values.dtype.is_bool:
        return tf.where(values, "True", "False")
    if values.dtype.is_floating:
        inexact = (tf.abs(values) >= _EXACT[values.dtype]) | (values > tf.floor(values))
        whole = tf.where(tf.math.is_nan(values), -tf.ones_like(values), values)
        fix = "is not an exact integer. Give the feature as text."
        values = tf.cast(refuse(key, whole, inexact, values, fix), tf.int64)
    return tf.strings.regex_replace(as_text(values), _UNCLEAN, r"\1\2\3")


@built_in
class Cleaned(ValueByValue):
    key: str
    lower: bool = False

    dtype = output_dtype = tf.string

    def fields(self) -> list[Field]:
        return [Field(self.key, tf.string, None, categorical=True, parsed=True, hashed=True)]

    def _id_rule(self) -> object:
        return ["cleaned", self.lower]

    def check_vocabulary(self, vocabulary: Sequence[str]) -> None:
        """Raises for a word that no cleaned value can match."""
        given = pa.array([word.encode(errors="replace") for word in vocabulary]).view(pa.string())
        found = pc.replace_substring_regex(given, _UNCLEAN, r"\1\2\3")
        found = pc.ascii_lower(found) if self.lower else found
        if (at := pc.index(pc.equal(given, found), False).as_py()) >= 0:
            fix = f"List {found[at].as_py()!r}" if found[at].as_py() else "Remove it"
            raise ValueError(
                f"Column {self.key!r}: no cleaned value is {vocabulary[at]!r}, which its "
                f"vocabulary lists. {fix}, or let `adapt` learn the vocabulary."
            )

    def _convert(self, values: tf.Tensor) -> tf.Tensor:
        text = clean(self.key, values)
        return tf.strings.lower(text) if self.lower else text


def cleaned(key: str, *, lower: bool = False) -> Cleaned:
    """A category in one spelling, to use as the key of a categorical column or a cross.

    Outer spaces go. `01000`, `1000.0` and the number 1000 are all "1000". The words that pandas
    reads as missing, such as `NA`, `None` and `n/a`, are no value, and so is -1. Its name is `key`.

    >>> zips = fc.categorical_column_with_vocabulary_list(fc.cleaned("zip"), ["1000"])
    >>> layer = tfext.layers.DenseFeatures([fc.indicator_column(zips)])
    >>> layer({"zip": ["01000", " 1000.0", "NA"]}).numpy().tolist()
    [[1.0], [1.0], [0.0]]

    Args:
        key: The name of a feature of text, numbers or booleans.
        lower: Whether to put ASCII letters in lower case, so that `TRUE` and `True` are one.
    """
    return Cleaned(checks.text(key), bool(lower))


@built_in
class ParsedNumber(ValueByValue):
    key: str
    decimal: str = "."
    unit: str = ""
    missing: tuple[str, ...] = ()

    dtype = tf.string
    output_dtype = tf.float64

    def fields(self) -> list[Field]:
        return [Field(self.key, tf.string, None, parsed=True)]

    def _id_rule(self) -> object:
        return ["number", self.decimal, self.unit]

    def parse(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The number of each text or else NaN, and which texts are neither a number nor missing."""
        pattern, has_value = self._pattern(), ~is_missing(text, self.missing)
        has_digit = tf.strings.regex_full_match(text, r".*\d.*")
        is_number = has_value & has_digit & tf.strings.regex_full_match(text, pattern)
        digits = tf.strings.regex_replace(text, f"^{pattern}$", r"0\1\3_\2\4\5")
        digits = tf.strings.regex_replace(digits, r"[^\d_eE+-]", "")
        digits = tf.where(is_number, tf.strings.regex_replace(digits, "_", "."), "nan")
        numbers = tf.strings.to_number(digits, tf.float64)
        is_negative = tf.strings.regex_full_match(text, r"\D*[-−(]\D*\d.*")
        return tf.where(is_negative, -numbers, numbers), has_value & ~is_number

    def _pattern(self) -> str:
        """Groups 1 and 2 are the digits around the decimal mark; 3 to 5 those with an exponent."""
        mark = f"(?:[{',' if self.decimal == '.' else '.'}'’]|{SPACE})"
        point = any_of([self.decimal])
        whole = rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|\d+"
        plain = rf"({whole})?(?:{point}(\d*))?"
        # A reader gives a stored float with an exponent, so its point is never a thousands mark.
        scientific = r"(\d+)(?:[.,](\d*))?([eE][-+]?\d{1,3})"
        unit = f"(?:{any_of([self.unit])})?{SPACE}*"
        before = rf"{SPACE}*[<>≤≥~]?=?{SPACE}*[-+−(]?{unit}[-+−(]?"
        return rf"{before}(?:{plain}|{scientific}){SPACE}*\)?{SPACE}*{unit}[+)]?{SPACE}*"

    def _convert(self, values: tf.Tensor) -> tf.Tensor:
        if values.dtype != tf.string:
            return tf.cast(values, tf.float64)
        numbers, bad = self.parse(values)
        sample = f"1234{self.decimal}5{self.unit and ' '}{self.unit}"
        fix = (
            f"is not a number such as {sample}. Write it so, or give a gap as an empty value or "
            "as one of parsed_number's `missing`."
        )
        return refuse(self.key, numbers, bad, values, fix)


def parsed_number(
    key: str, *, decimal: str = ".", unit: str = "", missing: Sequence[str] = ()
) -> ParsedNumber:
    """A number that is written for people, to use as the key of a numeric column.

    Thousands may be set apart, `(5)` is -5, and a bound such as `<5` or `5+` is 5. A feature that
    holds numbers already passes as it is. Other text is an error. Its name is `key`.

    >>> rent = fc.parsed_number("rent", decimal=",", unit="€", missing=["?"])
    >>> layer = tfext.layers.DenseFeatures([fc.numeric_column(rent, default_value=0)])
    >>> layer({"rent": ["1.250,50 €", "?"]}).numpy().tolist()
    [[1250.5], [0.0]]

    Args:
        key: The feature's name.
        decimal: The decimal mark, "." or ",". The other one sets thousands apart.
        unit: Text that may stand before or after the number, such as "$", "%" or "kg". It does not
            scale the number: `83.7%` is 83.7.
        missing: Words that mean no value, beside the usual ones such as `NA`.
    """
    one_of("decimal", decimal, [".", ","])
    if re.search(r"[-−(\d]", checks.text(unit, "unit")):
        raise ValueError(f"`unit` can have no digit, dash or bracket. Received: unit={unit!r}")
    return ParsedNumber(checks.text(key), decimal, unit, checked_missing(missing))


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

    Everything else separates words, also `'` and `_`. Text without spaces, such as Chinese, is not
    cut further, and accents are not normalized.

    >>> words = fc.categorical_column_with_vocabulary_list(fc.tokens("title"), ["red", "shoe"])
    >>> layer = tfext.layers.DenseFeatures([fc.indicator_column(words)])
    >>> layer({"title": ["Red shoe, red"]}).numpy()
    array([[2., 1.]], dtype=float32)

    Args:
        key: The name of a feature of UTF-8 text.
        clean: Whether the text is `cleaned` first, so that one such as `N/A` has no words.
    """
    return Tokens(checks.text(key), bool(clean))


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
    return Items(checks.text(key), separator)
