"""The slots of the two arrays of integers that the kernels share. Most hold the address of an array.

Variables are numbered, and a continuous one has a size of 0.
"""

# The sample. CODES and VALUES have a row for each variable. BITS has one for each state, from FIRST_BITS[variable].
VARIABLES, ROWS, WORDS, SIZES, CODES, BITS, FIRST_BITS, WEIGHTS, VALUES, PLACES, MOMENTS, CONTINUOUS = range(12)
# All but the last variable of the latest table, as a mask of rows for each filled cell, or as each row's cell.
MASKED, MASK_COUNT, MASKS, MASK_CELLS, MASK_TOTALS, INDEXED, ROW_CELLS = range(12, 19)
# Scoring. A set of variables is known by the sum of their KEYS.
KEYS, TABLE, MOST_CELLS, SETTINGS, FAMILY, MEMO_SIZE, MEMO_KEYS, MEMO_SCORES, COUNT, SCORE, WORK = range(19, 30)
SAMPLE_SLOTS = 30

# In SETTINGS. A PRIOR_ROWS of 0 stands for the likelihood, less a penalty.
TOTAL, PRIOR_ROWS, NUMBER_PENALTY, EDGE_PENALTY, USED_PENALTY = range(5)

# The search over orders. A set of parents is a mask over the node's row of CANDIDATES; SLOTS is the inverse of that.
CANDIDATES, SLOTS, REQUIRED, MOST_PARENTS, STATE, SAVED, TRIAL, QUEUE, IS_QUEUED, RANDOM = range(10)
SEARCH_SLOTS = 10

# The rows of STATE. The scores are doubles.
ORDER, POSITION, EARLIER, CHOSEN, SCORES = range(5)
STATE_ROWS = 5

MOST_MASKS = 256
MOST_CANDIDATES = 62
# A row of CANDIDATES ends in -1.
CANDIDATE_ROW = MOST_CANDIDATES + 1
NO_SLOT = 255
# Scores that differ by less are tied, whatever the rounding.
TIE = 1e-5
