"""How a researcher's own function is called. Its parameters' names say what it is, and what it gets."""

import inspect
from collections.abc import Mapping
from typing import Any

from remnant.core.errors import InputError
from remnant.core.own_code import Function, name_of

_FOR_A_PROCEDURE = ("tokenizer", "forget", "retain", "seed")


def is_procedure(function: Function) -> bool:
    """A procedure goes from a model to a model. Any other function is an objective, from `Tokens` to a loss."""
    return list(inspect.signature(function).parameters)[:1] == ["model"]


def reads_retain(function: Function) -> bool:
    return "retain" in list(inspect.signature(function).parameters)[1:]


def needs_retain(function: Function) -> bool:
    return (
        reads_retain(function) and inspect.signature(function).parameters["retain"].default is inspect.Parameter.empty
    )


def options_of(function: Function) -> dict[str, Any]:
    """The parameters that are the user's to set, each with its default."""
    supplied = _FOR_A_PROCEDURE if is_procedure(function) else ("retain",)
    return {
        each.name: each.default
        for each in list(inspect.signature(function).parameters.values())[1:]
        if each.name not in supplied and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }


def check_options(name: str, function: Function, given: Mapping[str, Any], more: Mapping[str, Any]) -> None:
    """`more` are the method's options that the function does not take."""
    known = options_of(function) | dict(more)
    takes_any = any(each.kind == each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())
    if not takes_any and (unknown := sorted(given.keys() - known.keys())):
        raise InputError("{} has no option '{}'. It has: {}.", name, unknown[0], ", ".join(known) or "none")
    if lacking := [key for key, default in known.items() if default is inspect.Parameter.empty and key not in given]:
        raise InputError("{} needs the option '{}'. Give it with --set, or in `options`.", name, lacking[0])


def edited_by(procedure: Function, module: Any, supplied: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """A procedure that returns nothing has changed the module in place."""
    wanted = inspect.signature(procedure).parameters
    result = procedure(module, **{name: each for name, each in supplied.items() if name in wanted}, **options)
    if result is not None and not hasattr(result, "state_dict"):
        raise InputError("{} must return a model or nothing, not {}.", name_of(procedure), type(result).__name__)
    return module if result is None else result


def as_loss(loss: Any) -> Any:
    if not hasattr(loss, "requires_grad"):
        raise InputError("The objective must return a tensor, not {}.", type(loss).__name__)
    if not loss.requires_grad:
        raise InputError(
            "The objective does not depend on the weights that are trained. Check it, --layers and --weights."
        )
    return loss.mean()
