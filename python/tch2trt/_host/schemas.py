"""Descriptions of schemas and types."""

from typing import Any

import torch

from .classes import describe_value


def describe_schema(schema: torch.FunctionSchema, is_random: bool = False) -> Any:
    def parameter(argument: torch.Argument) -> Any:
        default = [describe_value(argument.default_value)] if argument.has_default_value() else []
        alias = argument.alias_info
        return (
            argument.name,
            describe_type(argument.type),
            default,
            bool(alias and alias.is_write),
            bool(alias),
        )

    arguments = [parameter(argument) for argument in schema.arguments]
    return (
        schema.name,
        schema.overload_name,
        arguments,
        [parameter(result) for result in schema.returns],
        is_random,
    )


def describe_type(kind: Any) -> Any:
    return kind.kind(), kind.annotation_str, [describe_type(contained) for contained in kind.containedTypes()]
