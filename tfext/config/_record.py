"""The record of which values a run read, and its three forms: tree, table and JSON."""

import json
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfext._compat.scopes import ScopePath
from tfext._core import TextTable, printable
from tfext.config import _literals
from tfext.config._overrides import address_of

INITIAL = "initial values"
OVERRIDE = "override "

_WIDEST_VALUE = 60


@dataclass(frozen=True, kw_only=True)
class Read:
    """One line of a `Record`: a key, as one scope read it.

    Args:
        scope: The path of the scope that read the key; empty for the root.
        key: The setting's name.
        text: The latest value, as a literal or else as a short label. The value is not kept.
        set_in: The path of the scope that held the value.
        set_by: `file.py:line`, `override <address>` or `initial values`.
        varied: Whether earlier reads gave another value.

    >>> c = tfext.Config({"units": 64})
    >>> with tf.name_scope("head"):
    ...     units = c["units"]
    >>> [(read.scope, read.key, read.text, read.set_by) for read in c.record()]
    [('head', 'units', '64', 'initial values')]
    """

    scope: str
    key: str
    text: str
    set_in: str
    set_by: str
    varied: bool


class Record:
    """What `Config.record` returns: the reads so far, grouped by scope in order of first use.

    It prints as a tree, shows as a table in a notebook, and iterates as `Read` objects.

    Args:
        reads: Its lines.
        literals: What `to_json` writes: each value's text, by its `scope/key` address.
        lost: The addresses that `to_json` warns of.

    >>> c = tfext.Config({"units": 64}, overrides="head/units=1")
    >>> with tf.name_scope("head"):
    ...     units = c["units"]
    >>> c.record()
    (root)
    └─ head/
       └─ units = 1  override head/units
    >>> print(c.record().to_json())
    {
      "head/units": 1
    }
    """

    def __init__(self, reads: Iterable[Read], literals: dict[str, str], lost: list[str]) -> None:
        self._tree = _Node()
        for read in reads:
            self._tree.add(read)
        self._literals = literals
        self._lost = lost

    def __iter__(self) -> Iterator[Read]:
        return self._tree.walk()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def to_json(self) -> str:
        """A JSON object that reproduces the run when given back as overrides.

        Each value is addressed to the scope that held it. One that is not a literal, or that
        changed within its scope, is left for the code to set again. If the code did not set it in
        the first place, a warning says so.
        """
        if self._lost:
            warnings.warn(
                f"The JSON leaves out {self._lost}, whose values changed during the run or are not"
                " literals. Give them to the next run as you gave them to this one.",
                stacklevel=2,
            )
        data = {address: _literals.to_json(text) for address, text in self._literals.items()}
        lines = (f"\n  {json.dumps(key)}: {json.dumps(value)}" for key, value in data.items())
        return "{" + ",".join(lines) + "\n}\n"

    def __repr__(self) -> str:
        rows = [(printable(left), printable(right)) for left, right in self._tree.rows("")]
        width = max((len(left) for left, right in rows if right), default=0)
        lines = (f"{left:{width}}  {right}".rstrip() for left, right in rows)
        return "\n".join(["(root)", *lines]) if rows else "(nothing has been read)"

    def _repr_html_(self) -> str:
        rows = [(_label(r.scope), r.key, _value(r), _label(r.set_in), r.set_by) for r in self]
        headers = ("Scope", "Key", "Value", "Set in", "Set by")
        return TextTable("Settings that were read", headers, rows)._repr_html_()


class Recorder:
    """Collects a Config's reads as text, in space that follows the number of distinct scopes."""

    def __init__(self) -> None:
        self._reads: dict[tuple[ScopePath, str, ScopePath], Read] = {}
        # Every answer that an override at this scope would have replaced. If they are all the
        # same literal, such an override replays the run; otherwise the entry is None.
        self._answers: dict[tuple[ScopePath, str], str | None] = {}
        self._from_outside: set[tuple[ScopePath, str]] = set()

    def found(self, key: str, searched: list[ScopePath], value: object, set_by: str) -> None:
        """Notes a read that searched these scopes, outwards, and found the value in the last."""
        text, is_literal = _literals.describe(value)
        scope, holder = searched[0], searched[-1]
        earlier = self._reads.get((scope, key, holder))
        self._reads[scope, key, holder] = Read(
            scope="/".join(scope),
            key=key,
            text=text,
            set_in="/".join(holder),
            set_by=set_by,
            varied=earlier is not None and (earlier.varied or earlier.text != text),
        )
        if set_by == INITIAL or set_by.startswith(OVERRIDE):
            self._from_outside.add((holder, key))
        self._note_answer(key, searched, text if is_literal else None)

    def missed(self, key: str, searched: list[ScopePath]) -> None:
        self._note_answer(key, searched, None)

    def record(self) -> Record:
        reads = self._reads.copy()
        literals, lost = {}, []
        for holder, key in dict.fromkeys((holder, key) for _, key, holder in reads):
            if (text := self._answers.get((holder, key))) is not None:
                literals[address_of(holder, key)] = text
            elif (holder, key) in self._from_outside:
                lost.append(address_of(holder, key))
        return Record(reads.values(), literals, lost)

    def _note_answer(self, key: str, searched: list[ScopePath], text: str | None) -> None:
        for path in searched:
            if self._answers.setdefault((path, key), text) != text:
                self._answers[path, key] = None


class _Node:
    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.children: dict[str, _Node] = {}

    def add(self, read: Read) -> None:
        node = self
        for name in filter(None, read.scope.split("/")):
            node = node.children.setdefault(name, _Node())
        node.reads.append(read)

    def walk(self) -> Iterator[Read]:
        yield from self.reads
        for child in self.children.values():
            yield from child.walk()

    def rows(self, indent: str) -> Iterator[tuple[str, str]]:
        """The tree's lines, each as its drawing and its note."""
        entries: list[Read | str] = [*self.reads, *self.children]
        for index, entry in enumerate(entries, 1):
            branch, trunk = ("└─ ", "   ") if index == len(entries) else ("├─ ", "│  ")
            if isinstance(entry, Read):
                inherited = entry.set_in not in (entry.scope, "")
                note = f"{entry.set_by}, in {entry.set_in}" if inherited else entry.set_by
                yield f"{indent}{branch}{entry.key} = {_value(entry)}", note
            else:
                yield f"{indent}{branch}{entry}/", ""
                yield from self.children[entry].rows(indent + trunk)


def _label(scope: str) -> str:
    return scope or "(root)"


def _value(read: Read) -> str:
    text = read.text if len(read.text) <= _WIDEST_VALUE else read.text[: _WIDEST_VALUE - 3] + "..."
    return f"{text} (varied)" if read.varied else text
