"""Promises about the package as a whole."""

import ast
from pathlib import Path

import keras
import pytest

import keras_attention
from keras_attention import layers, scores, windows

BASES = {scores.Score, windows.Local, windows.View, windows.Window}
BASES |= {
    layers.Attended,
    layers.BaseDecoder,
    layers.Cell,
    layers.Memory,
    layers.Step,
    layers.StepContext,
}


@pytest.mark.parametrize("module", [layers, scores, windows])
def test_every_public_class_is_registered(module):
    for cls in {getattr(module, name) for name in module.__all__} - BASES:
        if isinstance(cls, type):
            assert keras.saving.get_registered_object(f"keras_attention>{cls.__name__}") is cls


def test_no_private_framework_module_is_imported():
    for path in Path(keras_attention.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{getattr(node, 'module', '')}.{alias.name}".strip(".")
                    package, *parts = name.split(".")
                    private = [x for x in parts if x in ("src", "python") or x.startswith("_")]
                    assert package not in ("keras", "tensorflow") or not private, (path, name)


def test_no_module_imports_an_underscore_member_of_another():
    """Ruff's SLF001 sees to attributes. A module's own name may begin with an underscore."""
    root = Path(keras_attention.__file__).parent
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(root.name):
                home = root.parent.joinpath(*node.module.split("."))
                for name in (x.name for x in node.names if x.name.startswith("_")):
                    assert (home / name).is_dir() or (home / f"{name}.py").exists(), (path, name)
