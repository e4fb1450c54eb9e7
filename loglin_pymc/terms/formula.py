"""From a formula to a set of terms. formulaic parses it; its meaning on components is here."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import combinations, product
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from ..errors import listing, unknown
from ..labels import factor_name
from ..limits import MAX_PARAMETERS
from .basis import Basis, Block, check_parameters
from .calls import without_calls
from .term import Extra, Term

# A product names, in each block, some of its factors (as text) or one component (by position).
# In the block `_EXTRA` it may name a covariate, or a call such as rc(A, B).
type Product = frozenset[tuple[int, str | int]]

_PARSER = DefaultFormulaParser(include_intercept=False)
_NAME = re.compile(r"`([^`]+?)(?:\[\w+\])?`|\w+")
_ONE: Product = frozenset()
_EXTRA = -1


def parse(formula: str, basis: Basis, argument: str = "formula") -> list[Term]:
    """The terms that a formula or a term's label lists, without the constant."""
    if not isinstance(formula, str):
        raise TypeError(f"{argument} takes text such as 'A*B + C', not {formula!r}.")
    renamed = _NAME.sub(lambda found: _as_factor(found, basis), formula)
    text, calls = without_calls(renamed, basis, lambda inner: parse(inner, basis, argument))
    reader = _Reader(basis, argument, calls)
    pieces = text.split(":")
    if all(_key(piece) in reader.names for piece in pieces):
        products = reduce(reader.interact, map(reader.lookup, pieces))
    else:
        try:
            tree = _PARSER.get_ast(text)
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(
                f"Cannot read {argument} {formula!r}: {str(error).splitlines()[0]} "
                "Put a name that has spaces or symbols between backticks."
            ) from None
        if tree is None:
            raise ValueError(f"{argument} is empty. Write '1' for the model with no terms.")
        products = reader.evaluate(tree)
    terms = {reader.term(item) for item in reader.expand(products) if item}
    multiplied = [term.extra for term in terms if term.extra and term.multiplies]
    for a, b in combinations(multiplied, 2):
        if a.kind == b.kind and (
            set(a.parents) & set(b.parents) if a.parents else a.span == b.span
        ):
            raise ValueError(
                f"{argument} has both {a.label} and {b.label}, which describe one association. "
                f"Keep one: {a.kind} can take more dimensions or layers in one call."
            )
    return basis.sort(terms.union(*(extra.parents for extra in multiplied)))


def _as_factor(found: re.Match[str], basis: Basis) -> str:
    """A name in a formula as the table has it, which differs if results need it for themselves."""
    name = found[1] or found[0]
    taken = name in (term.label for term in basis.covariates)
    own = factor_name(name) if factor_name(name) in basis.factors and not taken else name
    return found[0].replace(name, own, 1)


def _key(name: str) -> str:
    """A name without the quoting and spacing that may vary in a call such as `shift(a, b)`."""
    return name.replace("`", "").replace(", ", ",").strip()


def _is_term(item: Product) -> bool:
    """Whether no component is multiplied by anything else from its own block."""
    blocks = [block for block, _ in item]
    return all(isinstance(part, str) or blocks.count(block) == 1 for block, part in item)


class _Reader:
    def __init__(self, basis: Basis, argument: str, calls: dict[str, Extra]) -> None:
        self.basis, self.argument = basis, argument
        self.labels: dict[str, set[Product]] = {}
        for b, block in enumerate(basis.blocks):
            for name, parts in block.names.items():
                self.labels[name] = {frozenset([(b, i)]) for i in parts}
            for factor in block.factors:
                self.labels[factor] = {frozenset([(b, factor)])}
        covariates = {term.label: term.extra for term in basis.covariates if term.extra}
        self.extras = {extra.label: extra for extra in (covariates | calls).values()}
        self.labels |= {name: {frozenset([(_EXTRA, name)])} for name in covariates}
        self.names = {_key(label): products for label, products in self.labels.items()}
        self.names |= {name: {frozenset([(_EXTRA, call.label)])} for name, call in calls.items()}
        for block in basis.blocks:  # a pair of factors may be named in either order
            pair, swapped = (
                f"({','.join(names)})" for names in (block.factors, block.factors[::-1])
            )
            for label in block.names:
                self.names.setdefault(_key(label).replace(pair, swapped), self.labels[label])

    def lookup(self, name: str) -> set[Product]:
        if _key(name) in self.names:
            return self.names[_key(name)]
        if name == "1":
            return {_ONE}
        raise unknown(f"name in {self.argument}", name, self.labels)

    def evaluate(self, node: Any) -> set[Product]:
        summands = []
        while isinstance(node, ASTNode) and node.operator.symbol == "+" and len(node.args) == 2:
            node, last = node.args  # a loop, because a long sum would exhaust the stack
            summands.append(last)
        if summands:
            return set().union(*map(self.evaluate, [node, *summands]))
        if not isinstance(node, ASTNode):
            return self.lookup(node.token)
        match node.operator.symbol, list(node.args):
            case ("+" | "~", [only]):
                return self.evaluate(only)
            case ("-", [only]) if self.evaluate(only) == {_ONE}:
                return set()
            case (".", []):
                return set().union(*map(self.lookup, self.basis.factors))
            case ("-", [left, right]):
                return self.expand(self.evaluate(left)) - self.expand(self.evaluate(right))
            case (":", [left, right]):
                return self.interact(self.evaluate(left), self.evaluate(right))
            case ("*", [left, right]):
                return self.cross(self.evaluate(left), self.evaluate(right))
            case ("/", [outer, inner]) | ("in", [inner, outer]):
                nest = self.evaluate(outer)
                return nest | self.interact({_ONE.union(*nest)}, self.evaluate(inner))
            case ("**" | "^", [base, power]) if str(power).isdecimal() and int(str(power)):
                times = min(int(str(power)), len(self.basis.factors) + len(self.extras))
                return reduce(self.cross, [self.evaluate(base)] * times)
        raise ValueError(
            f"{self.argument} cannot use {node.operator.symbol!r} in that way. It has no response: "
            "write terms alone, as in 'A*B + C' or '(A + B + C)**2 - A:C'."
        )

    def cross(self, left: set[Product], right: set[Product]) -> set[Product]:
        return self.interact(left | {_ONE}, right | {_ONE}) - ({_ONE} - left - right)

    def interact(self, left: set[Product], right: set[Product]) -> set[Product]:
        products: set[Product] = set()
        for a in left:
            products.update(a | b for b in right if _is_term(a | b))
            if len(products) > 2 * MAX_PARAMETERS:
                check_parameters(len(products), f"Use fewer terms in {self.argument}.")
        if left and right and not products:
            raise ValueError(
                f"{self.argument} multiplies two components of one factor, which is not a term."
            )
        return products

    def expand(self, products: set[Product]) -> set[Product]:
        """Replace bare factors with their components."""
        terms: set[Product] = set()
        for item in products:
            extras = [pair for pair in item if pair[0] == _EXTRA]
            choices = [
                list(self._components(b, block, item, products))
                for b, block in enumerate(self.basis.blocks)
            ]
            for term in product(*choices):
                terms.add(frozenset([*extras, *((b, i) for b, i in enumerate(term) if i)]))
                if len(terms) > 2 * MAX_PARAMETERS:
                    check_parameters(len(terms), f"Use fewer terms in {self.argument}.")
        return terms

    def term(self, item: Product) -> Term:
        """The term of an expanded product."""
        extras = [self.extras[str(name)] for b, name in sorted(item, key=str) if b == _EXTRA]
        if len(item) > 1 and (calls := [extra for extra in extras if extra.columns is None]):
            raise ValueError(f"In {self.argument}, {calls[0].label} can only be added, with +.")
        if len(extras) > 1:
            raise ValueError(
                f"{self.argument} multiplies the covariates {listing(e.label for e in extras)}. "
                "Give their product to covariates= as one more."
            )
        index = tuple(int(dict(item).get(b, 0)) for b in range(len(self.basis.blocks)))
        return self.basis.term(index, *extras)

    def _components(
        self, b: int, block: Block, item: Product, products: set[Product]
    ) -> Iterator[int]:
        named = frozenset(part for owner, part in item if owner == b)
        if not named or not named <= set(block.factors):
            yield from [part for part in named if isinstance(part, int)] or [0]
            return
        rest = frozenset(pair for pair in item if pair[0] != b)
        for i, part in enumerate(block.components):
            if named not in part.span:
                continue
            if any(rest | {(b, factor) for factor in twin} not in products for twin in part.span):
                twins = sorted(":".join(sorted(twin)) for twin in part.span)
                raise ValueError(
                    f"In {self.argument}, {':'.join(sorted(map(str, named)))!r} alone is not "
                    f"invariant under the declared symmetry. Write ({' + '.join(twins)}), or name "
                    f"components: {listing(block.names)}."
                )
            yield i
