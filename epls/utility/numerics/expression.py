"""Formulas over named arrays, as a config states objectives and constraints.

A formula has Python's syntax, but it is interpreted here, and can only do arithmetic. The same
formula evaluates NumPy arrays and torch tensors.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache, reduce
from itertools import pairwise
from math import prod
from types import ModuleType
from typing import Any

from epls.utility.runtime.errors import InputError

VARIABLES = ("observation", "action", "reward", "info")
MAX_DEPTH = 100

_ORDERINGS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_ELEMENTWISE_FUNCTIONS = ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh")
_BINARY_FUNCTIONS = {"min": "minimum", "max": "maximum", "atan2": "atan2"}
_ARGUMENT_COUNTS = dict.fromkeys((*_ELEMENTWISE_FUNCTIONS, "sum", "norm"), 1)
_ARGUMENT_COUNTS |= dict.fromkeys(_BINARY_FUNCTIONS, 2)


class MissingValueError(InputError):
    """A formula reads a key or an index that its variable lacks."""


@cache
def parse_formula(text: str) -> ast.expr:
    """Return the syntax tree of `text`. Raise `InputError` if it holds anything but arithmetic."""
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"Use a formula ({getattr(error, 'msg', error)})") from None
    _check_node(tree, 0)
    return tree


def parse_bound(text: str) -> ast.Compare:
    """Like `parse_formula`, for one inequality or a chain of them."""
    if not isinstance(tree := parse_formula(text), ast.Compare):
        raise InputError("Use an inequality, such as observation[0] <= 0.8")
    return tree


def _check_node(node: ast.expr, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"Use a formula that nests at most {MAX_DEPTH} operations")
    children: list[ast.expr]
    match node:
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e38:
            children = []
        case ast.Name(id=name) if name in VARIABLES:
            children = []
        case ast.Subscript(value=value, slice=index) if _is_literal_index(index):
            children = [value]
        case ast.List(elts=[_, *_] as items):
            children = list(items)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            children = [operand]
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            children = [left, right]
        case ast.Compare(ops=ops) if all(type(op) in _ORDERINGS for op in ops):
            children = [node.left, *node.comparators]
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if _ARGUMENT_COUNTS.get(
            name
        ) == len(arguments):
            children = arguments
        case _:
            functions = (f"{name}({'x, y'[: 3 * n - 2]})" for name, n in _ARGUMENT_COUNTS.items())
            raise InputError(
                f"Replace {ast.unparse(node)[:80]}: a formula has only finite numbers, "
                f"{', '.join(VARIABLES)}, indices, + - * / ** < <= > >=, and "
                f"{', '.join(functions)}"
            )
    for child in children:
        _check_node(child, depth + 1)


def _read_index(node: ast.expr) -> Any:
    match node:
        case ast.Tuple():
            return tuple(map(_read_index, node.elts))
        case ast.Slice(step=None):
            return slice(*(bound and ast.literal_eval(bound) for bound in (node.lower, node.upper)))
    return ast.literal_eval(node)


def _is_literal_index(node: ast.expr) -> bool:
    try:
        index = _read_index(node)
    except ValueError, TypeError:
        return False
    items = index if isinstance(index, tuple) else [index]
    numbers = (n for x in items for n in ([x.start or 0, x.stop or 0] if type(x) is slice else [x]))
    return isinstance(index, str) or all(type(number) is int for number in numbers)


class FormulaEvaluator:
    """Evaluates formulas on a batch of steps.

    Internally the batch is flattened into the last axis, so that indices and broadcasting act on a
    single step's values.
    """

    def __init__(
        self,
        get_variable: Callable[[str], Any],
        batch_shape: tuple[int, ...],
        array_module: ModuleType,
        to_array: Callable[[Any], Any],
    ) -> None:
        """`get_variable` returns nested values whose leaves start with the axes `batch_shape`.

        `array_module` is numpy or torch, and `to_array` converts a number or a leaf to its floats.
        """
        self.get_variable, self.batch_shape = get_variable, batch_shape
        self.array_module, self.to_array = array_module, to_array

    def compute_values(self, text: str) -> Any:
        """Return the formula's value at each step, shaped `batch_shape`."""
        values = self._flatten_elements(self._evaluate_root(text, parse_formula(text)))
        if len(values) != 1:
            raise InputError(
                f'"{text}" gives {len(values)} numbers per step, but must give one. '
                "Use an index, sum or norm."
            )
        return values.reshape(self.batch_shape)

    def compute_excesses(self, text: str) -> Any:
        """Return the excess (*batch_shape, bounds) over each bound, negative where it holds."""
        tree = parse_bound(text)
        excesses = []
        for op, (left, right) in zip(
            tree.ops, pairwise([tree.left, *tree.comparators]), strict=True
        ):
            lower, upper = (left, right) if isinstance(op, ast.Lt | ast.LtE) else (right, left)
            difference = self._evaluate_root(text, ast.BinOp(lower, ast.Sub(), upper))
            excesses.append(self._flatten_elements(difference))
        return self.array_module.concatenate(excesses).T.reshape(*self.batch_shape, -1)

    def _flatten_elements(self, values: Any) -> Any:
        values = values.reshape(-1, values.shape[-1])
        return self.array_module.broadcast_to(values, (len(values), prod(self.batch_shape)))

    def _evaluate_root(self, text: str, node: ast.expr) -> Any:
        try:
            return self._evaluate_array(node)
        except (ValueError, TypeError, RuntimeError) as error:
            error_type = MissingValueError if isinstance(error, MissingValueError) else InputError
            raise error_type(f'Cannot evaluate "{text}": {error}') from error

    def _evaluate_array(self, node: ast.expr) -> Any:
        if isinstance(value := self._evaluate_node(node), Mapping | tuple):
            raise InputError(f"{ast.unparse(node)} needs an index. {_describe_keys(value)}")
        return value

    def _evaluate_node(self, node: ast.expr) -> Any:
        evaluate, module = self._evaluate_array, self.array_module
        match node:
            case ast.Constant():
                return self.to_array([node.value])
            case ast.Name():
                return self._convert_leaf(self.get_variable(node.id))
            case ast.Subscript():
                return self._evaluate_subscript(node)
            case ast.List():
                items = list(map(evaluate, node.elts))
                shape = max((tuple(item.shape) for item in items), key=prod)
                return module.stack([module.broadcast_to(item, shape) for item in items])
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](evaluate(node.operand))
            case ast.BinOp():
                return _OPERATORS[type(node.op)](evaluate(node.left), evaluate(node.right))
            case ast.Compare():
                pairs = pairwise(map(evaluate, [node.left, *node.comparators]))
                flags = (_ORDERINGS[type(op)](*x) for op, x in zip(node.ops, pairs, strict=True))
                return self.to_array(reduce(operator.and_, flags))
            case ast.Call(func=ast.Name(id="sum" | "norm" as name), args=[argument]):
                values = self._flatten_elements(evaluate(argument))
                return values.sum(0) if name == "sum" else module.linalg.vector_norm(values, axis=0)
            case ast.Call(func=ast.Name(id=name)):
                return getattr(module, _BINARY_FUNCTIONS.get(name, name))(*map(evaluate, node.args))

    def _evaluate_subscript(self, node: ast.Subscript) -> Any:
        value, index = self._evaluate_node(node.value), _read_index(node.slice)
        is_container = isinstance(value, Mapping | tuple)
        try:
            if is_container:
                return self._convert_leaf(value[index])
            items = index if isinstance(index, tuple) else (index,)
            if not isinstance(index, str) and len(result := value[*items, ..., :]):
                return result
        except LookupError, TypeError:
            pass
        content = (
            _describe_keys(value) if is_container else f"Its shape is {tuple(value.shape[:-1])}."
        )
        raise MissingValueError(f"{ast.unparse(node.value)} has no {index!r}. {content}")

    def _convert_leaf(self, value: Any) -> Any:
        if isinstance(value, Mapping | tuple):
            return value
        array = self.to_array(value)
        array = array.reshape(prod(self.batch_shape), *array.shape[len(self.batch_shape) :])
        return self.array_module.moveaxis(array, 0, -1)


def _describe_keys(container: Mapping[Any, Any] | tuple[Any, ...]) -> str:
    keys = container if isinstance(container, Mapping) else range(len(container))
    return f"Its keys are {list(keys)}."[:500]
