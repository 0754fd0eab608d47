"""Fails if a room of tfext is entered other than through its door, which is its `__init__.py`.

import-linter holds the order of the rooms. For this rule it would need one contract for each.
"""

import sys

import grimp

# A public package of its own, and modules whose names only make sense together.
OPEN = (
    "tfext.estimator.v1",
    *(f"tfext._compat.{name}" for name in ["callers", "columns", "datasets", "scopes"]),
    "tfext._compat.tensorflow_io",
    "tfext._tables.fingerprints",
)


def room(module: str) -> str:
    return ".".join(module.split(".")[:2])


graph = grimp.build_graph("tfext", cache_dir=None)
faults = [
    f"{importer} imports {module}. Take the name from {room(module)}."
    for importer in sorted(graph.modules)
    for module in sorted(graph.find_modules_directly_imported_by(importer))
    if room(module) not in (module, room(importer)) and not module.startswith(OPEN)
]
sys.exit("\n".join(faults) or None)
