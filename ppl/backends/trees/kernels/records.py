"""The records that these kernels share: runs of integers, each a number or the address of an array.

A bucket sums or maximises one variable out of the product of its tables and its children's messages. Buckets are
numbered in that order, so each comes before its parent. A bucket's clique lists buckets, ascending, so its own comes
first; the rest are its separator, over which its message runs with the last varying fastest.
"""

from ppl.native.pointers import Ints, helper, shifted

# A structure: see `ppl.networks.structure`.
VARIABLES, TABLES, SIZES, STARTS, MEMBERS, CHILD, OWN_TABLE = range(7)

# Potentials. CELLS are weights, or their logs if IN_LOGS.
OFFSETS, SHIFTS, FLOORS, CELLS, IN_LOGS = range(5)

# What is asked. Query `q` is the joint distribution of some variables, laid out like a table from RESULT_OFFSETS[q].
# SEEDS, unless 0, masks more variables that may not be pruned. If MAXIMISES, those are maximised and the rest summed.
# If ARE_TABLES, query `q` is over the scope of table `q`; it saves nothing from pruning, and is pruned with its table.
QUERIES, QUERY_STARTS, QUERY_MEMBERS, RESULT_OFFSETS, SEEDS, MAXIMISES, ARE_TABLES = range(7)

# A tree is a header, then arrays that the header gives the places of.
STRUCTURE, ASKED, CAPACITY, BUCKETS, FIRST_MAXIMISED, FIRST_CONSTANT, FIRST_SETTLED = range(7)
# Cells of all cliques and of the largest; doubles of all messages and of passing ones; a thread's integers and block.
TOTAL_CELLS, LARGEST, MESSAGE_CELLS, SPARE_CELLS, ROOM_INTS, BLOCK_CELLS = range(7, 13)
# For each variable: its bucket, PRUNED or SETTLED; and room to work.
RANK, MARK = range(13, 15)
# For each bucket. FIRST_ and NEXT_ make lists, which end with -1. WANTED says whether a query lies in or below it.
VARIABLE, SIZE, CLIQUE_STARTS, MESSAGE_STARTS, FIRST_TABLE, FIRST_CHILD, FIRST_QUERY, NEXT_CHILD, WANTED = range(15, 24)
NEXT_TABLE, NEXT_QUERY, CLIQUES = range(24, 27)
HEADER = 27
PRUNED, SETTLED = -2, -1

# A run. WORK holds the totals below, two numbers for each bucket, the messages, and the spare cells.
TREE, POTENTIALS, EVIDENCE, WORK, RESULTS, EXPANSION_CELLS = range(6)
MOST_PARTS = 32
LOG_WHOLE, LOG_REST, PART_TOPS, PART_LEASTS, TOTALS = 0, 1, 2, 2 + MOST_PARTS, 2 + 2 * MOST_PARTS

# A block is the run of a clique's cells that is multiplied out at once, and should stay in the nearest cache.
LONGEST_BLOCK, SHORTEST_BLOCK = 512, 16
# An operand is these fields, then its stride along each axis of the clique.
ADDRESS, KIND, MAP, HOME, COPIES, STRIDES = range(6)


@helper
def part(tree: Ints, field: int) -> Ints:
    return shifted(tree, tree[field])
