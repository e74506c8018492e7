import inspect
import typing
from importlib.metadata import version

import pytest

import persid

MODEL_METHODS = [
    method for name, method in vars(persid.Model).items() if name[0] != "_" and callable(method)
]


@pytest.mark.parametrize(
    "member",
    [*(getattr(persid, name) for name in persid.__all__), *MODEL_METHODS],
    ids=lambda member: member.__qualname__,
)
def test_public_callable_has_resolvable_explicit_signature(member):
    assert member.__doc__
    parameters = inspect.signature(member).parameters.values()
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters)
    assert typing.get_type_hints(member) or isinstance(member, type)


@pytest.mark.parametrize("name", sorted(set(persid.__all__) & set(vars(persid.Model))))
def test_function_has_the_parameters_of_its_method(name):
    function_parameters = inspect.signature(getattr(persid, name)).parameters.keys()
    method_parameters = inspect.signature(getattr(persid.Model, name)).parameters.keys()
    assert function_parameters - {"model", "log"} <= method_parameters - {"self"}


def test_package_exports_version_and_lists_its_names():
    assert persid.__version__ == version("persid")
    assert {*persid.__all__, "__version__"} <= set(dir(persid))
    assert not hasattr(persid, "missing")
