"""Every public name is typed for editors, and has a NumPy-style docstring whose examples run."""

import ast
import doctest
import inspect
import pkgutil
import re
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bochner

PUBLIC = [name for name in [*dir(bochner), "Regressor", "export_onnx"] if name not in ("InputError", "Warning")]
MODULES = [
    module.name for module in pkgutil.walk_packages(bochner.__path__, "bochner.") if "__main__" not in module.name
]
SOURCE = Path(bochner.__file__).parent
WITH_EXAMPLES = [
    name
    for name in ["bochner", *MODULES]
    for path in [SOURCE.joinpath(*name.split(".")[1:])]
    if ">>> " in (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")
]


@pytest.fixture(scope="module")
def scope():
    """The imports that examples take for granted, and the `s` and `post` of the first examples of their classes."""
    names = {"bochner": bochner, "np": np, "stats": stats, "Path": Path, "threading": threading}
    for owner in (bochner.Surrogate, bochner.invert):
        for example in doctest.DocTestParser().get_examples(owner.__doc__):
            exec(example.source, names)
    return names


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_give_what_they_show(module, scope, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, printed = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS), []
    for test in doctest.DocTestFinder().find(import_module(module), globs=scope):
        runner.run(test, out=printed.append)
    assert runner.tries and not printed, "".join(printed)


def documented():
    for name in PUBLIC:
        item = getattr(bochner, name)
        yield name, item
        if inspect.ismodule(item):
            members = [own for own in getattr(item, "__all__", []) if not inspect.ismodule(getattr(item, own))]
            yield from ((f"{name}.{own}", getattr(item, own)) for own in members)
    methods = "predict band gradient functional mean variance quantile exceedance sobol sobol_pairs save"
    yield from ((f"Surrogate.{name}", getattr(bochner.Surrogate, name)) for name in methods.split())
    methods = "expect sample amortize calibrate lipschitz"
    yield from ((f"Posterior.{name}", getattr(bochner.Posterior, name)) for name in methods.split())


@pytest.mark.parametrize(("name", "item"), list(documented()), ids=[name for name, _ in documented()])
def test_a_public_name_has_an_example_and_describes_each_parameter(name, item):
    text = inspect.getdoc(item)
    assert "Examples\n--------" in text and ">>> " in text
    if inspect.isfunction(item):
        described = " ".join(re.findall(r"(?m)^(\S.*?)(?: :.*)?$", text.partition("Parameters\n----------")[2]))
        assert set(inspect.signature(item).parameters) - {"self"} <= set(re.findall(r"\w+", described))


def test_editors_see_every_public_name():
    tree = ast.parse((SOURCE / "__init__.py").read_text(encoding="utf-8"))
    imported = {
        alias.asname: node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    for name in PUBLIC:
        assert getattr(import_module(imported[name]), name, None) is getattr(bochner, name) or name == "plots"


def test_a_checker_knows_what_fit_returns(tmp_path):
    (tmp_path / "use.py").write_text(
        "import numpy as np\nimport bochner\nx = np.zeros((9, 2))\n"
        "reveal_type(bochner.fit(x, x).predict(x))\n"
        "reveal_type(bochner.fit(x, {'a': x}, {'m': bochner.Choice(['a']), 'b': (0, 1)}).mean())\n"
        "reveal_type(bochner.fit(x, {'a': x})['a'].sobol().total)\n"
        "bochner.fit(x, x, effort='huge')\nbochner.fitt\n"
    )
    words = [sys.executable, "-m", "mypy", "--no-error-summary", tmp_path / "use.py"]
    printed = subprocess.run(words, cwd=SOURCE.parents[1], capture_output=True, text=True).stdout
    assert re.findall(r'Revealed type is "(?:numpy|builtins)?\.?(\w+)', printed) == ["ndarray", "dict", "ndarray"]
    assert re.findall(r"use.py:(\d): error", printed) == ["7", "8"]
