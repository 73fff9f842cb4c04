"""Prints what a release offers, and what it requires of its users, as far as that shows without a broker.

A release's own interpreter runs this file. Each fact is a line of text, so releases compare as sets. Whatever
is required is named with its owner: a new function may require arguments, but an old one no new ones.
"""

import enum
import inspect
import json
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple, get_args, get_origin

import click
import yaml
from prometheus_client import REGISTRY
from pydantic import BaseModel

_SCALARS = str, int, float, type(None)


class Required(NamedTuple):
    owner: str
    what: str


def python_names(sources):
    for root in ("proxy", "operator", "pipeline"):
        for path in (sources / root).rglob("*.py"):
            if "\n__all__" in path.read_text():
                name = ".".join(path.relative_to(sources / root).with_suffix("").parts)
                module = import_module(name.removesuffix(".__init__"))
                for each in module.__all__:
                    yield from _member(f"{module.__name__}.{each}", getattr(module, each))


def _member(name, value):
    yield name
    if isinstance(value, enum.EnumMeta):
        yield from (f"{name}.{each.name} = {each.value}" for each in value)
    elif inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__ if base.__module__ == "builtins")
        own = [base for base in value.__mro__ if base.__module__.startswith("kremap")]
        for each in {key for base in own for key in (*vars(base), *inspect.get_annotations(base))}:
            if not each.startswith(("_", "model_")):
                yield from _member(f"{name}.{each}", getattr(value, each, None))
        if not issubclass(value, BaseException):
            yield from _parameters(name, value)
        elif inspect.isfunction(value.__init__):
            yield from _parameters(name, value.__init__)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from _parameters(name, value)


def _parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}() takes {each.name} at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name}() takes {each.name}"
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield Required(name, each.name)
        elif isinstance(each.default, _SCALARS):
            yield f"{name}() has {each.name}={each.default!r}"


def commands(sources):
    project = tomllib.loads((sources / "pyproject.toml").read_text())["project"]
    yield from (f"the script {name}" for name in project["scripts"])
    yield from (f"the extra {name}" for name in project["optional-dependencies"])
    yield from _command("kremap", import_module("kremap.cli.main").main)
    yield from _command("kremap-operator", import_module("kremap_operator.cli").operator)


def _command(name, command):
    yield name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        flags = (
            [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
        )
        for flag in flags:
            yield f"{name} {flag}" + ("" if getattr(each, "is_flag", False) else " VALUE")
            yield from (f"{name} {flag} {choice}" for choice in getattr(each.type, "choices", ()))
            if each.multiple:
                yield f"{name} {flag} can be repeated"
            if isinstance(each.default, int | float):
                yield f"{name} {flag} is {each.default} by default"
        if each.required:
            yield Required(name, flags[-1])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from _command(f"{name} {each}", command.get_command(context, each))


def config_keys(_sources):
    return _section("config", import_module("kremap.config").Config)


def _section(name, model):
    yield name
    for key, field in model.model_fields.items():
        path = f"{name}.{field.alias or key}"
        yield path
        if field.is_required():
            yield Required(name, field.alias or key)
        elif isinstance(field.default, _SCALARS):
            yield f"{path} is {field.default!r} by default"
        yield from _values(path, field.annotation)


def _values(path, annotation):
    if get_origin(annotation) is Literal:
        yield from (f"{path}: {choice}" for choice in get_args(annotation))
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield from _section(path, annotation)
    else:
        for each in get_args(annotation):
            yield from _values(path, each)


def resource_fields(sources):
    definition = yaml.safe_load((sources / "crds/partitionremaps.yaml").read_text())["spec"]
    names = definition["names"]
    yield from (f"kubectl get {name}" for name in (names["plural"], names["singular"], *names["shortNames"]))
    for version in definition["versions"]:
        if version["served"]:
            name = f"{definition['group']}/{version['name']} {names['kind']}"
            yield from (f"{name} has the subresource {each}" for each in version["subresources"])
            yield from (
                f"{name} has the column {each['name']}" for each in version["additionalPrinterColumns"]
            )
            yield from _schema(name, version["schema"]["openAPIV3Schema"])


def chart_values(sources):
    return _schema("values", json.loads((sources / "helm/kremap/values.schema.json").read_text()))


def _schema(path, schema):
    yield path
    yield from (f"{path} has the {key} {schema[key]}" for key in ("type", "default") if key in schema)
    yield from (f"{path}: {choice}" for choice in schema.get("enum", ()))
    yield from (Required(path, key) for key in schema.get("required", ()))
    for key, inner in schema.get("properties", {}).items():
        yield from _schema(f"{path}.{key}", inner)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from _schema(f"{path}[]", schema[key])


def operator_metrics(_sources):
    for metric in vars(import_module("kremap_operator.metrics")).values():
        yield from (f"{metric} has the label {label}" for label in getattr(metric, "_labelnames", ()))
    yield from (f"{each.type}:{each.name}" for each in REGISTRY.collect() if each.name.startswith("kremap"))


KINDS = [python_names, commands, config_keys, resource_fields, chart_values, operator_metrics]

if __name__ == "__main__":
    found = {}
    for kind in KINDS:
        facts = list(kind(Path(sys.argv[1])))
        found[kind.__name__] = {
            "offered": [each for each in facts if not isinstance(each, Required)],
            "required": [each for each in facts if isinstance(each, Required)],
        }
    found["files"] = [module.__file__ for name, module in sys.modules.items() if name.startswith("kremap")]
    json.dump(found, sys.stdout)
