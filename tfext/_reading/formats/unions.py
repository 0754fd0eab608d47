"""The values of a union's branches, as one Arrow array."""

import itertools

import numpy as np
import pyarrow as pa

from tfext._reading.formats.arrays import as_list, is_list, lengths_of, offsets_of


def merge_branches(parts: list[pa.Array]) -> pa.Array:
    """Joins arrays of any types: structs by their fields, and single values to lists as lists."""
    kinds = {part.type for part in parts} - {pa.null()} or {pa.null()}
    if len(kinds) == 1:
        [kind] = kinds
        return pa.concat_arrays([p if p.type == kind else pa.nulls(len(p), kind) for p in parts])
    if any(map(is_list, kinds)):
        lists = [_one_each(p) if pa.types.is_union(p.type) else as_list(p) for p in parts]
        offsets = offsets_of(np.concatenate(list(map(lengths_of, lists))))
        return pa.ListArray.from_arrays(offsets, merge_branches([each.flatten() for each in lists]))
    if all(map(pa.types.is_struct, kinds)):
        structs = [
            {f.name: p.field(f.name) for f in p.type} if p.type in kinds else {} for p in parts
        ]
        names = list(dict.fromkeys(itertools.chain(*structs)))
        pairs = list(zip(structs, [pa.nulls(len(part)) for part in parts], strict=True))
        members = [merge_branches([s.get(name, nulls) for s, nulls in pairs]) for name in names]
        return pa.StructArray.from_arrays(members, names)
    codes = np.repeat(np.arange(len(parts), dtype=np.int8), list(map(len, parts)))
    places = np.concatenate([np.arange(len(part), dtype=np.int32) for part in parts])
    return pa.UnionArray.from_dense(pa.array(codes), pa.array(places), parts)


def _one_each(values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32), values)
