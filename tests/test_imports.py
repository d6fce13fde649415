"""`lint-imports` orders the packages. This orders the modules within them."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import ppl

ROOT = Path(ppl.__file__).parents[1]


def imported_by(node):
    """Also inside functions, but not for types alone."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.expr) or (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


def test_no_module_imports_itself_by_way_of_others():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "ppl").rglob("*.py")
    }
    imports = {
        module: {
            name if name in paths else name.rpartition(".")[0] for name in imported_by(ast.parse(path.read_bytes()))
        }
        for module, path in paths.items()
    }
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("ppl.questions.asking") < order.index("ppl.model")
