"""Works out the sizes of a kernel definition's axes, some of which are arithmetic over the
others.
"""

import ast
import operator
from collections.abc import Callable, Mapping

from kstore.importers.nodes import Node
from kstore.model.limits import MAX_SAFE_INTEGER

_LONGEST_EXPRESSION = 200
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: pow(float(base), int(power)),
}


def axis_sizes(definition: Node, variables: Mapping[str, int]) -> dict[str, int]:
    sizes = dict(variables)
    for name, axis in definition["axes"].members():
        if axis["type"].value == "const":
            sizes[name] = axis["value"].integer()
    for name, axis in definition["axes"].members():
        if axis["type"].value == "expr" and name not in sizes:
            sizes[name] = size_of(axis["expression"], sizes)
    return sizes


def size_of(dimension: Node, sizes: Mapping[str, int]) -> int:
    """Works out a number, an axis, or arithmetic over axes. The text is parsed, never run."""
    text = (dimension.optional_text() or "").strip()
    if text in sizes:
        return sizes[text]
    try:
        if len(text) <= _LONGEST_EXPRESSION:
            size = _evaluate(ast.parse(text, mode="eval").body, sizes)
            if 0 <= size <= MAX_SAFE_INTEGER:
                return int(size)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError):
        pass
    raise dimension.fault(f"cannot work out a size from the axes {', '.join(sizes) or '(none)'}")


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in sizes:
            return sizes[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand, sizes)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left, sizes), _evaluate(right, sizes))
    raise ValueError("not arithmetic over known axes")
