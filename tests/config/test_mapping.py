import argparse
import copy
import gc
import pickle
import weakref
from collections.abc import MutableMapping

import pytest
import tensorflow as tf
from absl import flags

from tfext import Config


def test_inner_scopes_read_and_replace_outer_values():
    c = Config({"p1": 1})
    with tf.name_scope("foo"):
        c["p2"] = 2
        with tf.name_scope("bar"):
            c["p1"], c["p3"] = 10, 3
            assert c.to_dict() == {"p1": 10, "p2": 2, "p3": 3}
        with tf.name_scope("baz"):
            c["p4"] = 4
            assert c.to_dict() == {"p1": 1, "p2": 2, "p4": 4}
            with pytest.raises(KeyError):
                c["p3"]
    assert c.to_dict() == {"p1": 1}


def test_it_is_a_mutable_mapping():
    c = Config()
    assert isinstance(c, MutableMapping) and not c
    c.update(a=1, b=None)
    with tf.name_scope("x"):
        assert [c.set_default("a", 5), c.set_default("b", 5), c.setdefault("d", 5)] == [1, None, 5]
        assert c == {"a": 1, "b": None, "d": 5} and len(c) == 3 and list(c) == ["a", "b", "d"]
        assert c.pop("a") == 1 and "a" not in c and c.get("a", 7) == 7
        with pytest.raises(KeyError):
            del c["a"]
        pairs = c.iteritems()
        c.clear()
        assert not c
    assert list(pairs) == [("b", None), ("d", 5)]
    assert c == {"a": 1, "b": None}


def test_values_are_any_object():
    class AttributeDict(dict):
        __getattr__ = dict.__getitem__

    cycle = []
    cycle.append(cycle)
    values = [tf.ones(3), tf.constant(1), tf.Variable(1.0), tf.nn.relu, tf.int8, tf.Tensor, cycle]
    values += [AttributeDict(), tf.TensorSpec(None), tf.ragged.constant([[1], []])]
    c = Config(AttributeDict(k=0))
    for value in values:
        c["k"] = value
        assert c["k"] is value and c.set_default("k", 0) is value and c.to_dict()["k"] is value


def test_a_missing_key_names_the_scope_and_near_matches():
    c = Config({"stride": 1, "filters": 8, "LR": 0.1})
    with tf.name_scope("a"), tf.name_scope("b"):
        with pytest.raises(KeyError, match="'strides' is not set in scope 'a/b'.*mean 'stride'"):
            c["strides"]
        with pytest.raises(KeyError, match="mean 'LR'"):
            c["lr"]
    with pytest.raises(KeyError, match="root scope.*'LR', 'filters', 'stride'"):
        c["momentum"]


def test_the_root_is_seeded_with_a_copy_even_inside_a_scope():
    seed = {"a": 1}
    with tf.name_scope("x"):
        from_dict, from_namespace = Config(seed), Config(argparse.Namespace(a=1))
    from_dict["b"], seed["a"] = 2, 3
    assert (seed, from_dict, from_namespace) == ({"a": 3}, {"a": 1, "b": 2}, {"a": 1})


def test_flags_seed_the_root_and_warn_until_parsed():
    values = flags.FlagValues()
    flags.DEFINE_integer("depth", 50, "", flag_values=values)
    with pytest.warns(UserWarning, match="not parsed"):
        assert Config(values) == {"depth": 50}
    values(["program", "--depth=18"])
    assert Config(values) == {"depth": 18}


@pytest.mark.parametrize(
    ("values", "message"), [(["a=1"], "overrides="), (3, "mapping"), ({1: 2}, "strings.*1")]
)
def test_bad_initial_values(values, message):
    with pytest.raises(TypeError, match=message):
        Config(values)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_two_configs_never_affect_each_other(duplicate):
    first = Config({"a": 1}, overrides="x/a=2")
    second = duplicate(first)
    second["a"] = 3
    second.override("b=4")
    with tf.name_scope("x"):
        first["d"] = 5
        assert (first, second) == ({"a": 2, "d": 5}, {"a": 2, "b": 4})
    assert (first, second) == ({"a": 1}, {"a": 3, "b": 4})


def test_a_value_is_freed_when_its_scope_or_its_config_ends():
    kept, dropped = Config(), Config()
    gc.disable()  # Freed at once, not at some later collection.
    try:
        with tf.name_scope("x"):
            kept["v"], dropped["v"] = argparse.Namespace(), argparse.Namespace()
            references = [weakref.ref(kept["v"]), weakref.ref(dropped["v"])]
            del dropped
            assert [reference() is None for reference in references] == [False, True]
        assert references[0]() is None
    finally:
        gc.enable()


def test_a_lock_refuses_unknown_keys():
    c = Config({"stride": 1})
    c.lock("filters")
    with tf.name_scope("x"):
        c.update(stride=2, filters=8)
        with pytest.raises(KeyError, match="'strid' is unknown.*mean 'stride'"):
            c["strid"] = 3
        with pytest.raises(KeyError, match="'other' is unknown"):
            c.set_default("other", 3)
        with pytest.raises(KeyError, match="'filter' is unknown.*mean 'filters'"):
            c.override("x/stride=9", "x/filter=4")
        assert c == {"stride": 2, "filters": 8}


def test_a_lock_checks_the_overrides_already_given():
    with pytest.raises(KeyError, match="'strid' is unknown"):
        Config({"stride": 1}, overrides="strid=2").lock()


def test_a_snapshot_is_frozen():
    c = Config({"a": 1, "b": 2})
    with tf.name_scope("x"):
        c["a"] = 3
        whole, part = c.snapshot(), c.snapshot("a")
    c["b"] = 4
    for change in [
        lambda: whole.__setitem__("a", 0),
        lambda: whole.__delitem__("a"),
        lambda: whole.__ior__({"a": 0}),
        lambda: whole.update(a=0),
        lambda: whole.setdefault("z"),
        lambda: whole.pop("a"),
        whole.popitem,
        whole.clear,
        copy.deepcopy(whole).clear,
    ]:
        with pytest.raises(TypeError, match="frozen"):
            change()
    assert (whole, part) == ({"a": 3, "b": 2}, {"a": 3})
    assert pickle.loads(pickle.dumps(whole)) == whole
    assert tf.function(lambda settings: settings["a"])(whole) == 3
