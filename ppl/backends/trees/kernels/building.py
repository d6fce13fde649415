"""Pruning a network to a question, and laying out the buckets for an order."""

from __future__ import annotations

from ppl.backends.trees.kernels import records as r
from ppl.backends.trees.kernels.records import part
from ppl.native.pointers import Ints, helper, ints_at

# Counts of cells stop here, well short of overflow.
_MOST_COUNTED = 2.0**60


@helper
def lay_out(tree: Ints) -> None:
    structure = ints_at(tree[r.STRUCTURE])
    place = r.HEADER
    for field in range(r.RANK, r.NEXT_TABLE):
        tree[field] = place
        place += structure[r.VARIABLES] + 1
    tree[r.NEXT_TABLE], tree[r.NEXT_QUERY] = place, place + structure[r.TABLES]
    tree[r.CLIQUES] = tree[r.NEXT_QUERY] + ints_at(tree[r.ASKED])[r.QUERIES]


@helper
def _keep(rank: Ints, pending: Ints, count: int, variable: int) -> int:
    if rank[variable] != r.PRUNED:
        return count
    rank[variable], pending[count] = 0, variable
    return count + 1


@helper
def prune(tree: Ints, evidence: Ints) -> None:
    """A variable that nothing asked or observed descends from sums out to 1. The ranks of the others become 0."""
    structure, asked = ints_at(tree[r.STRUCTURE]), ints_at(tree[r.ASKED])
    starts, members, child = ints_at(structure[r.STARTS]), ints_at(structure[r.MEMBERS]), ints_at(structure[r.CHILD])
    own_table, sizes = ints_at(structure[r.OWN_TABLE]), ints_at(structure[r.SIZES])
    rank, pending, count = part(tree, r.RANK), part(tree, r.MARK), 0
    for variable in range(structure[r.VARIABLES]):
        rank[variable] = r.PRUNED
        if evidence[variable] >= 0 or own_table[variable] < 0 or (asked[r.SEEDS] and ints_at(asked[r.SEEDS])[variable]):
            count = _keep(rank, pending, count, variable)
    for at in range(0 if asked[r.ARE_TABLES] else ints_at(asked[r.QUERY_STARTS])[asked[r.QUERIES]]):
        count = _keep(rank, pending, count, ints_at(asked[r.QUERY_MEMBERS])[at])
    for table in range(structure[r.TABLES]):
        for at in range(starts[table], starts[table + 1] if child[table] < 0 else 0):
            count = _keep(rank, pending, count, members[at])
    while count:
        count -= 1
        variable = pending[count]
        table = own_table[variable]
        if evidence[variable] >= 0 or sizes[variable] == 1:
            rank[variable] = r.SETTLED
        if table >= 0:
            for at in range(starts[table], starts[table + 1]):
                count = _keep(rank, pending, count, members[at])


@helper
def is_active(tree: Ints, table: int) -> bool:
    child = ints_at(ints_at(tree[r.STRUCTURE])[r.CHILD])[table]
    return bool(child < 0 or part(tree, r.RANK)[child] != r.PRUNED)


@helper
def _file(tree: Ints, members: Ints, first: int, stop: int, item: int, heads: int, links: int, rest: int) -> None:
    """Put a table or a query on the list of the first bucket that it mentions, or else on the header's list `rest`."""
    rank, bucket = part(tree, r.RANK), tree[r.BUCKETS]
    for at in range(first, stop):
        if 0 <= rank[members[at]] < bucket:
            bucket = rank[members[at]]
    head = tree[heads] + bucket if bucket < tree[r.BUCKETS] else rest
    part(tree, links)[item], tree[head] = tree[head], item


@helper
def _insert(tree: Ints, bucket: int, other: int) -> None:
    """Add to the clique that is being made, keeping it in order."""
    mark, starts, cliques = part(tree, r.MARK), part(tree, r.CLIQUE_STARTS), part(tree, r.CLIQUES)
    if other > bucket and mark[other] != bucket and tree[r.CLIQUES] + starts[bucket + 1] < tree[r.CAPACITY]:
        mark[other], at = bucket, starts[bucket + 1]
        starts[bucket + 1] += 1
        while cliques[at - 1] > other:
            cliques[at] = cliques[at - 1]
            at -= 1
        cliques[at] = other


@helper
def _insert_listed(tree: Ints, bucket: int, heads: int, links: int, starts: Ints, members: Ints) -> int:
    item, count = part(tree, heads)[bucket], 0
    while item >= 0:
        for at in range(starts[item], starts[item + 1]):
            _insert(tree, bucket, part(tree, r.RANK)[members[at]])
        item, count = part(tree, links)[item], count + 1
    return count


@helper
def _number_buckets(tree: Ints, order: Ints, length: int) -> None:
    structure, asked = ints_at(tree[r.STRUCTURE]), ints_at(tree[r.ASKED])
    rank, count, summed = part(tree, r.RANK), 0, 0
    for at in range(length):
        variable = order[at]
        if rank[variable] >= 0:
            rank[variable], part(tree, r.VARIABLE)[count] = count, variable
            part(tree, r.SIZE)[count], part(tree, r.MARK)[count] = ints_at(structure[r.SIZES])[variable], -1
            part(tree, r.FIRST_TABLE)[count] = part(tree, r.FIRST_CHILD)[count] = part(tree, r.FIRST_QUERY)[count] = -1
            part(tree, r.WANTED)[count] = 0
            count += 1
            if not (asked[r.MAXIMISES] and ints_at(asked[r.SEEDS])[variable]):
                summed = count
    tree[r.BUCKETS], tree[r.FIRST_MAXIMISED], tree[r.FIRST_CONSTANT], tree[r.FIRST_SETTLED] = count, summed, -1, -1


@helper
def build(tree: Ints, order: Ints, length: int) -> bool:
    """After `prune`. `order` lists every variable that is left, and may list others. False if the tree lacks room."""
    structure, asked = ints_at(tree[r.STRUCTURE]), ints_at(tree[r.ASKED])
    starts, members = ints_at(structure[r.STARTS]), ints_at(structure[r.MEMBERS])
    query_starts, query_members = ints_at(asked[r.QUERY_STARTS]), ints_at(asked[r.QUERY_MEMBERS])
    _number_buckets(tree, order, length)
    for table in range(structure[r.TABLES]):
        if is_active(tree, table):
            _file(tree, members, starts[table], starts[table + 1], table, r.FIRST_TABLE, r.NEXT_TABLE, r.FIRST_CONSTANT)
    for query in range(asked[r.QUERIES]):
        if not asked[r.ARE_TABLES] or is_active(tree, query):
            first, stop = query_starts[query], query_starts[query + 1]
            _file(tree, query_members, first, stop, query, r.FIRST_QUERY, r.NEXT_QUERY, r.FIRST_SETTLED)
    cliques, clique_starts, size = part(tree, r.CLIQUES), part(tree, r.CLIQUE_STARTS), part(tree, r.SIZE)
    messages, wanted = part(tree, r.MESSAGE_STARTS), part(tree, r.WANTED)
    total, largest, stored, spare, room, longest = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    clique_starts[0] = messages[0] = 0
    for bucket in range(tree[r.BUCKETS]):
        first = clique_starts[bucket]
        cliques[first], clique_starts[bucket + 1] = bucket, first + 1
        operands = 2 + _insert_listed(tree, bucket, r.FIRST_TABLE, r.NEXT_TABLE, starts, members)
        operands += _insert_listed(tree, bucket, r.FIRST_QUERY, r.NEXT_QUERY, query_starts, query_members)
        wanted[bucket] |= part(tree, r.FIRST_QUERY)[bucket] >= 0
        child, passing = part(tree, r.FIRST_CHILD)[bucket], 0.0
        while child >= 0:
            for at in range(clique_starts[child] + 2, clique_starts[child + 1]):
                _insert(tree, bucket, cliques[at])
            passing += (messages[child + 1] - messages[child]) * wanted[child]
            child, operands = part(tree, r.NEXT_CHILD)[child], operands + 2
        stop, cells, widest = clique_starts[bucket + 1], 1.0, size[bucket]
        if tree[r.CLIQUES] + stop >= tree[r.CAPACITY]:
            return False
        for at in range(first + 1, stop):
            cells, widest = min(cells * size[cliques[at]], _MOST_COUNTED), max(widest, size[cliques[at]])
        if stop > first + 1:
            parent = cliques[first + 1]
            part(tree, r.NEXT_CHILD)[bucket], part(tree, r.FIRST_CHILD)[parent] = (
                part(tree, r.FIRST_CHILD)[parent],
                bucket,
            )
            wanted[parent] |= wanted[bucket]
        # A sum of logs needs its message twice over.
        stored, spare = min(stored + cells, _MOST_COUNTED), max(spare, passing, cells)
        messages[bucket + 1], cells = int(stored), cells * size[bucket]
        block = min(cells, max(r.LONGEST_BLOCK, r.SHORTEST_BLOCK * widest))
        total, largest, longest = total + cells, max(largest, cells), max(longest, block)
        room = max(room, (operands + 2) * (r.STRIDES + stop - first + block))
    tree[r.TOTAL_CELLS], tree[r.LARGEST] = int(min(total, _MOST_COUNTED)), int(min(largest, _MOST_COUNTED))
    tree[r.MESSAGE_CELLS], tree[r.SPARE_CELLS] = int(stored), int(min(spare, _MOST_COUNTED))
    tree[r.ROOM_INTS], tree[r.BLOCK_CELLS] = int(room), int(longest)
    return True
