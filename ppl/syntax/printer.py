"""Graph IR to text that parses back to the same IR."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import assert_never

from ppl.ir import tree
from ppl.ir.labels import show_literal, show_name

_IF, _NOT, _COMPARE, _SUM, _SIGN, _POWER, _ATOM = 0, 4, 5, 6, 8, 9, 10
_PRECEDENCE = {
    **{"or": 1, "xor": 2, "and": 3, "+": _SUM, "-": _SUM, "^": _POWER},
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARE),
    **dict.fromkeys("*/%@", 7),
}


def print_model(statements: Iterable[tree.Statement], comments: Mapping[str, str] | None = None) -> str:
    """`comments` go above the declarations of those names. Space sets apart whatever takes several lines."""
    parts: list[str] = []
    was_long = False
    for statement in statements:
        text = print_statement(statement)
        if comments and isinstance(statement, tree.Declaration):
            text = comments.get(statement.name.name, "") + text
        is_long = "\n" in text and not isinstance(statement, tree.Plate)
        parts.append("\n" * (bool(parts) and (is_long or was_long)) + text + "\n")
        was_long = is_long
    return "".join(parts)


def print_statement(statement: tree.Statement) -> str:
    match statement:
        case tree.DomainStatement():
            return f"domain {print_expr(statement.name)} = {print_expr(statement.domain, _SUM)}"
        case tree.Declaration():
            text = f"{statement.kind} {print_expr(statement.name)}"
            if statement.subscripts:
                text += f"[{_commas(statement.subscripts, _SUM)}]"
            parts = ((": ", statement.type, _SUM), (" = ", statement.value, _IF), (" ~ ", statement.law, _IF))
            return text + "".join(sign + print_expr(part, level) for sign, part, level in parts if part)
        case tree.FactorStatement():
            return f"factor {print_expr(statement.potential)}"
        case tree.Plate():
            return f"plate {_binders(statement.binders)} {_block(map(print_statement, statement.body))}"
        case tree.Observe():
            value = f" = {print_expr(statement.value)}" if statement.value else ""
            return f"observe {print_expr(statement.target)}{value}"
        case tree.Query():
            return f"query {print_query(statement)}"
        case _:
            assert_never(statement)


def print_query(query: tree.Query) -> str:
    conditions = f" | {_commas(query.conditions)}" if query.conditions else ""
    return f"P({_commas(query.targets)}{conditions})"


def print_expr(expr: tree.Expr, level: int = _IF) -> str:
    """`expr`, in parentheses if it binds less tightly than `level`."""
    text, own = _unbracketed(expr)
    return f"({text})" if own < level else text


def _unbracketed(expr: tree.Expr) -> tuple[str, int]:
    match expr:
        case tree.Literal():
            return show_literal(expr.value), _ATOM
        case tree.Name():
            return show_name(expr.name), _ATOM
        case tree.Subscript():
            return f"{print_expr(expr.base, _ATOM)}[{_commas(expr.indices)}]", _ATOM
        case tree.Unary():
            sign, level = ("not ", _NOT) if expr.operator == "not" else (expr.operator, _SIGN)
            return sign + print_expr(expr.operand, level), level
        case tree.Binary():
            level = _PRECEDENCE[expr.operator]
            if level == _POWER:
                return f"{print_expr(expr.left, _ATOM)}^{print_expr(expr.right, _SIGN)}", level
            alike = [sign for sign, other in _PRECEDENCE.items() if other == level != _COMPARE]
            links = tree.chain(expr, alike)
            text = print_expr(links[0].left, level + (level == _COMPARE))
            return text + "".join(f" {link.operator} {print_expr(link.right, level + 1)}" for link in links), level
        case tree.Conditional():
            text = ""
            while isinstance(expr, tree.Conditional):
                text += f"if {print_expr(expr.condition)} then {print_expr(expr.then)} else "
                expr = expr.otherwise
            return text + print_expr(expr), _IF
        case tree.Match():
            return f"match {_commas(expr.subjects)} {_block(_rows(expr.rows))}", _ATOM
        case tree.ArrayLiteral():
            return f"[{_commas(expr.items)}]", _ATOM
        case tree.Call():
            keywords = (f"{show_name(keyword.name)} = {print_expr(keyword.value)}" for keyword in expr.keywords)
            return f"{print_expr(expr.function)}({', '.join([*map(print_expr, expr.arguments), *keywords])})", _ATOM
        case tree.Reduction():
            return f"{print_expr(expr.function)}({_binders(expr.binders)}: {print_expr(expr.body)})", _ATOM
        case tree.Range():
            return f"{print_expr(expr.first, _SUM)}..{print_expr(expr.last, _SUM)}", _ATOM
        case tree.Members():
            return f"{{{_commas(expr.labels)}}}", _ATOM
        case _:
            assert_never(expr)


def _rows(rows: Sequence[tree.Row]) -> list[str]:
    def result(expr: tree.Expr) -> str | list[str]:
        if isinstance(expr, tree.ArrayLiteral) and all(isinstance(item, tree.Literal) for item in expr.items):
            return list(map(print_expr, expr.items))
        return print_expr(expr)

    return aligned_rows([list(map(print_expr, row.patterns)) for row in rows], [result(row.result) for row in rows])


def aligned_rows(patterns: list[list[str]], results: list[str | list[str]]) -> list[str]:
    """The rows of a `match`, in columns. A result that is a list is an array of literals."""
    cases, arrays = _in_columns(patterns), [result for result in results if isinstance(result, list)]
    if len(arrays) == len(results):
        texts = [f"[{line}]" for line in _in_columns(arrays)]
    else:
        texts = [result if isinstance(result, str) else f"[{', '.join(result)}]" for result in results]
    width = max(map(len, cases))
    return [f"{case:{width}} -> {text}" for case, text in zip(cases, texts)]


def _in_columns(lines: list[list[str]]) -> list[str]:
    """Each with commas between its cells."""
    widths = [max(map(len, column)) + 2 for column in zip_longest(*lines, fillvalue="")]
    return ["".join([f"{cell},".ljust(width) for cell, width in zip(line[:-1], widths)]) + line[-1] for line in lines]


def _commas(exprs: Iterable[tree.Expr], level: int = _IF) -> str:
    return ", ".join(print_expr(expr, level) for expr in exprs)


def _binders(binders: Iterable[tree.Binder]) -> str:
    return ", ".join(f"{print_expr(binder.index)} in {print_expr(binder.domain, _SUM)}" for binder in binders)


def _block(lines: Iterable[str]) -> str:
    return "{\n" + "".join("  " + line.replace("\n", "\n  ") + "\n" for line in lines) + "}"
