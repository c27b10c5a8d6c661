"""Lists all that programs can rely on. Run it to write `interface.txt` again."""

import inspect
from enum import Enum
from functools import cached_property
from pathlib import Path

import click

import kstore
from kstore.history.comparing import CompareOptions
from kstore.importers.options import ImportOptions
from kstore.model.as_json import member_names
from kstore_cli.group import cli
from tests.support.commands import all_commands

PINNED = Path(__file__).with_name("interface.txt")


def interface_lines():
    for name in kstore.__all__:
        value = getattr(kstore, name)
        yield from (
            _class_lines(name, value) if inspect.isclass(value) else [name + _signature(value)]
        )
    for options in (ImportOptions, CompareOptions):
        yield f"{options.__name__}: {' '.join(options.__annotations__)}"
    for name, command in [("", cli), *all_commands()]:
        yield " ".join(filter(None, ["kstore", name, *map(_parameter, command.params)]))


def _class_lines(name, value):
    members = [base.__name__ for base in value.__mro__[1:] if base.__name__ in kstore.__all__]
    yield f"class {name}({', '.join(members)})"
    if issubclass(value, Enum):
        yield f"{name} values: {' '.join(member.value for member in value)}"
    elif hasattr(value, "__attrs_attrs__") or hasattr(value, "_fields"):
        yield f"{name} fields: {' '.join(n for n in member_names(value) if n[0].islower())}"
    ours = [base for base in value.__mro__ if base.__module__.startswith("kstore")]
    for member, found in sorted(
        {k: v for base in reversed(ours) for k, v in vars(base).items()}.items()
    ):
        if member.startswith("_"):
            continue
        if isinstance(found, property | cached_property):
            yield f"{name}.{member}"
        elif inspect.isfunction(found) or isinstance(found, classmethod | staticmethod):
            yield f"{name}.{member}{_signature(getattr(value, member))}"


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(
        inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    )


def _parameter(parameter):
    text = "|".join(parameter.opts) + ("..." if parameter.nargs < 0 or parameter.multiple else "")
    if isinstance(parameter.type, click.Choice):
        text += "=" + ",".join(parameter.type.choices)
    elif isinstance(parameter, click.Option) and not parameter.is_flag:
        text += "="
    return text if parameter.required else f"[{text}]"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in interface_lines()))
