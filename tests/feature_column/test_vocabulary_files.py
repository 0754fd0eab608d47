"""Vocabulary files with white space that nobody sees."""

import warnings

import pytest
import tensorflow as tf

from tfext import feature_column as fc


def words(tmp_path, content, **options):
    (tmp_path / "words").write_text(content)
    column = fc.categorical_column_with_vocabulary_file("k", tmp_path / "words", **options)
    return list(column.vocabulary_list)


@pytest.mark.parametrize("line", ["Ulm ", "Ulm\t", "   "])
def test_white_space_at_the_end_of_a_line_stays_with_a_warning(tmp_path, line):
    with pytest.warns(UserWarning, match="'k'.*words.*white space") as caught:
        assert words(tmp_path, f"{line}\nBonn\n") == [line, "Bonn"]
    assert repr(line) in str(caught[0].message)
    assert caught[0].filename == __file__


def test_no_warning_where_white_space_is_meant_or_means_nothing(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert words(tmp_path, "a\n \nb\n") == ["a", " ", "b"]
        assert words(tmp_path, " Male\n") == [" Male"]
        assert words(tmp_path, "7 \n  \n8\n", dtype=tf.int64) == [7, 8]
