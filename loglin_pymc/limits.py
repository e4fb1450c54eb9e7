"""The sizes past which a request is refused, or is worked through in pieces."""

MAX_CELLS = 2**22
MAX_FACTORS = 30  # NumPy and HDF5 allow 32 axes, and draws take two
MAX_ITEMS = 140  # factors of a table that keeps its rows: as many binary ones as parameters allow
MAX_OUTCOME_CELLS = 64  # combinations of the outcomes of a table with outcome=
MAX_PREDICTOR_LEVELS = 1000
MAX_SET_WORK = 2**20  # units times cases, added up over the matched sets that have several
MAX_ITEM_LEVELS = 127  # their codes take one byte
MAX_SUMMED_CELLS = 2**26  # over which a model of two-way terms is summed exactly
MAX_MARGIN_CELLS = 2**12  # of a margin that is summed from simulated rows
MAX_TOTAL = 10**12  # beyond it, rounding in the log likelihood exceeds 0.001
MAX_PARAMETERS = 10_000  # the Hessian is dense
MAX_JUMP_PARAMETERS = 5_000  # of all candidate terms; each chain holds their Hessian
MAX_AREAS = 10_000  # of a multilevel model, whose basis has a number for each pair of them
MAX_AREA_PARAMETERS, MAX_SHARED_PARAMETERS = 200_000, 1_000  # in all, and those that areas share
MAX_SANDWICHED = 1_500  # parameters of such a model that get a design's variance, which is dense
MAX_BASIS_ENTRIES = 2**27  # of either Kronecker half of T
MAX_PERMUTED_CELLS = 2_500  # Permutations visits every pair of cells
MAX_PARTIAL_ENTRIES = 2**25  # the cells that each distinct partly known row fits, added up
MAX_CHANCES = 2**16  # cells times patterns of blanks, when those are not at random
MAX_CLUSTERED_SCORES = 4_000  # cells of all the two-way margins, whose covariance is dense
MAX_CLASSES = 7  # of a latent factor, since every order of them is weighed at each step
MAX_LATENT_CELLS = 2**10  # of the observed factors, for a latent model to list its cells
MAX_LABELLED_CELLS = 2**16  # for the observed counts of a result to carry their levels
MAX_GUESSED_CELLS = 2**12  # of a prior's mean that is a PyMC variable, whose projection is dense
MAX_LISTED_MODELS = 2**18
MAX_STORED_VALUES = 2**25  # draws times cells, for pi to be kept in a result
MAX_RETURNED_VALUES = 2**28  # draws times cells, for any array of draws


def chunks(stop: int, width: int, start: int = 0) -> list[slice]:
    """Slices of rows that each hold a few megabytes."""
    step = max(1, 2**19 // width)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]
