"""Random programs give the answers of a plain list of dicts, in every mode and when replayed."""

import random

import pytest
import tensorflow as tf

from tfext import Config

NAMES = ["block1", "block10", "x", "x_1"]
KEYS = ["a", "b", "c"]
SCOPES = [tf.name_scope, tf.name_scope, tf.compat.v1.name_scope, tf.compat.v1.variable_scope]
DELETED = object()


class Abort(Exception):
    pass


class Reference:
    def __init__(self, values, overrides):
        self.stack, self.path, self.overrides = [dict(values)], [], overrides

    def to_dict(self):
        merged = {}
        for depth, values in enumerate(self.stack):
            merged |= values | self.overrides.get(tuple(self.path[:depth]), {})
            merged |= {key: value for key, value in values.items() if value is DELETED}
        return {key: value for key, value in merged.items() if value is not DELETED}

    def run(self, program):
        for action, key, value in program:
            visible = self.to_dict()
            if action == "enter":
                self.stack.append({})
                self.path.append(key)
                yield from self.run(value[0])
                del self.stack[-1], self.path[-1]
            elif action == "set" or (action == "default" and key not in visible):
                self.stack[-1][key] = value
            elif action == "delete" and key in visible:
                self.stack[-1][key] = DELETED
            elif action == "get":
                yield "/".join(self.path), visible.get(key)
            elif action == "all":
                yield visible


def run(program, c, answers):
    for action, key, value in program:
        if action == "enter":
            body, scope, ends_in_error = value
            try:
                with scope(key):
                    run(body, c, answers)
                    if ends_in_error:
                        raise Abort
            except Abort:
                pass
        elif action == "set":
            c[key] = value
        elif action == "default":
            c.set_default(key, value)
        elif action == "delete":
            c.pop(key, None)
        elif action == "get":
            answers.append((c.scope, c.get(key)))
        else:
            assert c.to_dict() == {key: c[key] for key in c}
            answers.append(c.to_dict())
    return answers


def random_program(rng, actions, depth=0):
    program = []
    for action in rng.choices(actions, k=rng.randint(0, 5) if depth else 12):
        if action != "enter":
            program.append((action, rng.choice(KEYS), rng.randrange(1000)))
        elif depth < 4:
            body = random_program(rng, actions, depth + 1)
            program.append(
                (action, rng.choice(NAMES), (body, rng.choice(SCOPES), rng.random() < 0.2))
            )
    return program


def random_case(seed, actions):
    rng = random.Random(seed)
    by_path = {
        tuple(rng.choices(NAMES, k=rng.randint(0, 2))): {rng.choice(KEYS): -number}
        for number in range(rng.randint(0, 5))
    }
    overrides = [
        "/".join([*path, f"{k}={v}"]) for path in by_path for k, v in by_path[path].items()
    ]
    values = {"a": rng.randrange(1000)}
    return (
        random_program(rng, actions),
        Config(values, overrides=overrides),
        Reference(values, by_path),
    )


@pytest.mark.parametrize("mode", ["eager", "function", "map"])
def test_random_programs(mode):
    actions = ["enter"] * 4 + ["set", "set", "get", "get", "default", "delete", "all"]
    cases = [random_case(seed, actions) for seed in range(200)]
    answers = []

    @tf.autograph.experimental.do_not_convert
    def run_all(x):
        answers[:] = [run(program, c, []) for program, c, _ in cases]
        return x

    with tf.name_scope("block1"):
        if mode == "map":
            tf.data.Dataset.range(1).map(run_all)
        else:
            (tf.function(run_all) if mode == "function" else run_all)(0)
    for seed, (program, _, reference) in enumerate(cases):
        expected = reference.run([("enter", "block1", [program])])
        assert answers[seed] == list(expected), seed


def test_the_json_replays_random_programs_without_their_inputs():
    actions = ["enter"] * 3 + ["set", "get", "get", "default"]
    for seed in range(400):
        program, c, _ = random_case(seed, actions)
        program = [("enter", "top", (program, tf.name_scope, False))]
        answers = run(program, c, [])
        replay = Config(overrides=c.record().to_json())
        assert run(program, replay, []) == answers, seed
