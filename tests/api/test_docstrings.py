"""Every public name has a numpydoc docstring, and its example runs."""

import doctest
import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest

import isotrope as iso

# Methods that the package or torch calls, and users do not.
INTERNAL = {"from_model", "from_record", "from_sums", "to_fields", "extra_repr", "parts"}


def public_objects():
    """Map each public class, function, method and property to its name."""
    found = {}
    for package in (iso, iso.nn, iso.plot, iso.torch):
        for name in package.__all__:
            found[exported := getattr(package, name)] = name
            for owner in getattr(exported, "__mro__", ()):
                for member in vars(owner) if owner.__module__.startswith("isotrope") else ():
                    value = getattr(owner, member, None)
                    is_ours = inspect.isroutine(value) and value.__module__.startswith("isotrope")
                    if (
                        (is_ours or isinstance(value, property))
                        and not member.startswith("_")
                        and member not in INTERNAL
                    ):
                        found[getattr(value, "__func__", value)] = f"{owner.__name__}.{member}"
    return found


PUBLIC = public_objects()
CALLABLES = [value for value in PUBLIC if not isinstance(value, property)]


def section(value, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n---|\Z)", inspect.getdoc(value) or "", re.S | re.M)
    return found[1] if found else ""


@pytest.mark.parametrize("value", CALLABLES, ids=PUBLIC.get)
def test_there_is_an_example_and_it_runs(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(section(value, "Examples"), {"np": np, "iso": iso}, "", None, 0)
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("value", CALLABLES, ids=PUBLIC.get)
def test_the_parameters_and_the_result_are_described(value):
    is_record = section(value, "Attributes") and not section(value, "Parameters")
    if inspect.isclass(value) and (is_record or issubclass(value, Exception)):
        return  # Users receive these, and do not build them.
    signature = inspect.signature(value)
    described = re.findall(r"\w+", " ".join(re.findall(r"^\**\w[\w, ]*", section(value, "Parameters"), re.M)))
    assert set(described) == set(signature.parameters) - {"self", "cls"}
    assert inspect.isclass(value) or signature.return_annotation == "None" or section(value, "Returns")


def test_every_attribute_is_described():
    assert [name for value, name in PUBLIC.items() if not value.__doc__] == []
