import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("pcreg/**/*.py")
}


def list_imports(path):
    """The pcreg modules that a file imports anywhere, including inside functions and under TYPE_CHECKING."""
    return {
        submodule if (submodule := f"{node.module}.{alias.name}") in PATHS else node.module
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pcreg")
        for alias in node.names
    }


IMPORTS = {module: list_imports(path) for module, path in PATHS.items()}


def test_packages_import_only_lower_layers_of_documented_table():
    table = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("## ")[0]
    rows = [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)]
    depths = {package: depth for depth, row in enumerate(rows) for package in row}
    assert {path.parent.name for path in ROOT.glob("pcreg/*/__init__.py")} <= set(depths)
    edges = {
        (module.split(".")[1], imported.split(".")[1])
        for module, imports in IMPORTS.items()
        for imported in imports
        if "." in module and "." in imported and module != "pcreg.__main__"
    }
    upward_edges = [
        (importer, imported)
        for importer, imported in edges
        if imported != importer and imported in depths and depths[imported] <= depths.get(importer, len(rows))
    ]
    assert upward_edges == []


def test_modules_have_no_import_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(PATHS)


def test_core_imports_no_file_handling():
    core = ("pcreg.registration", "pcreg.features", "pcreg.preprocessing", "pcreg.geometry")
    imports = {imported for module in IMPORTS if module.startswith(core) for imported in IMPORTS[module]}
    assert not [imported for imported in imports if imported.startswith(("pcreg.formats", "pcreg.inputs"))]
