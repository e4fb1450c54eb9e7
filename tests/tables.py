"""Tables, random symmetries and dense reference computations that many tests share."""

import re

import numpy as np
from hypothesis import strategies as st
from scipy.special import gammaln, logsumexp

import loglin_pymc as ll
from loglin_pymc.infer.diagnostics import mcse

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
JEFFREYS = np.pi**2 / 2
QUIET = {"random_seed": 1, "progressbar": False}
DRAWS = ("chain", "draw")


def shipped(name, **keywords):
    return ll.read_table(ll.datasets.path(name), counts="count", **keywords)


def leukaemia():
    return shipped("leukaemia", symmetry={"month": ll.Cyclic(MONTHS)})


def mean_and_error(draws):
    """The mean of draws, with a standard error that ArviZ computes."""
    import arviz as az

    return draws.mean(DRAWS), az.mcse(draws.rename("x").to_dataset())["x"]


def agree(first, second, errors=4, largest=0.015):
    """Whether two tables of probabilities agree within their reported errors, and those are small.

    By default the error of a gap may be that of two runs which each stopped at 0.01.
    """
    first, second = first.align(second, fill_value=0)
    gap, error = abs(first.probability - second.probability), np.hypot(first.mcse, second.mcse)
    return ((gap <= errors * error + 1e-12) & (error <= largest)).all()


def run_page(path):
    """Run the code of a page of the manual, and return the names that it defines."""
    text, names = path.read_text("utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        above = "\n" * text.count("\n", 0, block.start(1))  # so tracebacks give the page's lines
        exec(compile(above + block[1], path, "exec"), names)
    return names


def grid(design, variance, log_likelihood, points=61, reach=6):
    """Quadrature over up to three coefficients: the linear predictors and their log weights."""
    from scipy.optimize import minimize

    def log_joint(beta):
        log_prior = -(beta**2 / variance + np.log(2 * np.pi * variance)).sum(axis=-1) / 2
        return log_likelihood(beta @ design.T) + log_prior

    size = design.shape[1]
    mode = minimize(lambda beta: -log_joint(beta), np.zeros(size)).x
    h = 1e-3 * np.eye(size)
    hessian = [
        [
            log_joint(mode + a + b)
            - log_joint(mode + a - b)
            - log_joint(mode - a + b)
            + log_joint(mode - a - b)
            for a in h
        ]
        for b in h
    ]
    root = np.linalg.cholesky(np.linalg.inv(-np.array(hessian) / 4e-6))
    axis = np.linspace(-reach, reach, points)
    beta = mode + np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size) @ root.T
    volume = size * np.log(axis[1] - axis[0]) + np.log(np.diag(root)).sum()
    return beta @ design.T, log_joint(beta) + volume


def multinomial(counts):
    counts = np.ravel(counts)
    constant = gammaln(counts.sum() + 1) - gammaln(counts + 1).sum()
    return lambda eta: constant + eta @ counts - counts.sum() * logsumexp(eta, axis=-1)


@st.composite
def symmetric_tables(draw, most_blocks=3):
    """A random table with a random symmetry, and the group's generators as maps of its cells."""
    kinds = ["nominal", "cyclic", "ordinal", "square", "permutations", "paired permutations"]
    blocks = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=most_blocks))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape, symmetry, moves = [], {}, []
    for kind in blocks:
        r = draw(st.integers(2, 6 if len(blocks) < 3 else 3))
        width = 2 if kind in ("square", "paired permutations") else 1
        axes = list(range(len(shape), len(shape) + width))
        shape += [r] * width
        identity, cells = np.arange(r), np.arange(r * r).reshape(r, r)
        if kind == "nominal":
            declared, images = ll.Nominal(), [rng.permutation(r)]
        elif kind == "cyclic":
            declared, images = ll.Cyclic(), [np.roll(identity, 1)]
        elif kind == "ordinal":
            declared, images = ll.Ordinal(degree=draw(st.integers(1, 4))), [identity[::-1]]
        elif kind == "square":
            ordered = draw(st.booleans())
            move = identity[::-1] if ordered else rng.permutation(r)
            declared = ll.Square(range(r) if ordered else None)
            images = [cells.T.ravel(), cells[np.ix_(move, move)].ravel()]
        else:
            images = [rng.permutation(r**width) for _ in range(draw(st.integers(1, 2)))]
            declared = ll.Permutations(images)
        symmetry[tuple(axes)] = declared
        moves += [(axes, image) for image in images]

    order = rng.permutation(len(shape))  # so that a block's factors need not be neighbours
    index = np.arange(np.prod(shape)).reshape(np.array(shape)[order]).transpose(np.argsort(order))
    generators = []
    for axes, image in moves:
        front = np.moveaxis(index, axes, range(len(axes))).reshape(len(image), -1)
        generator = np.empty(index.size, int)
        generator[front] = front[image]
        generators.append(generator)
    table = ll.Table(
        1 + rng.poisson(4, np.array(shape)[order]),
        factors=[f"x{axis}" for axis in order],
        symmetry={tuple(f"x{axis}" for axis in axes): s for axes, s in symmetry.items()},
    )
    return table, generators


def check_cells(data, **keywords):
    return ll.Table(data, **keywords).cells


def same_quantiles(draws, exact):
    """Assert that the right shares of some draws lie below the quantiles of many exact ones."""
    chances = np.array([0.05, 0.5, 0.95])
    below = draws.values[..., None] < np.quantile(exact, chances)
    error = np.hypot(mcse(below), np.sqrt(chances * (1 - chances) / len(exact)))
    assert (abs(below.mean(axis=(0, 1)) - chances) < 4 * error).all(), below.mean(axis=(0, 1))
