"""Programs are written against these names. After adding one: python -m tests.test_public_api"""

import inspect
import re
import types

import tfext
from tests.conftest import ROOT

PINNED = ROOT / "tests" / "public_api.txt"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("tfext")


def public(owner=tfext, path="tfext"):
    """Every public function, class, and member that one of our classes defines."""
    for name in sorted(owner.__all__):
        value = getattr(owner, name)
        yield f"{path}.{name}", value
        if isinstance(value, types.ModuleType):
            yield from public(value, f"{path}.{name}")
        elif isinstance(value, type):
            members = {key for base in value.__mro__ if is_ours(base) for key in vars(base)}
            for key in sorted(key for key in members if not key.startswith("_")):
                member = getattr(value, key)
                if isinstance(member, property) or inspect.isroutine(member):
                    yield f"{path}.{name}.{key}", member


def describe(path, value):
    # An inherited constructor is Keras's or Python's to change.
    if not callable(value) or (isinstance(value, type) and not is_ours(value.__init__)):
        return path
    signature = inspect.signature(value.__init__ if isinstance(value, type) else value)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return path + re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def surface():
    names = [*public(), *public(tfext.config, "tfext.config")]
    return [describe(path, value) for path, value in names if "config.Config" not in path]


def test_names_and_signatures_are_the_pinned_ones():
    assert surface() == PINNED.read_text("utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", "utf-8")
