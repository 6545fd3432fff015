"""Turns the API types into the structural schemas that CRDs need."""

import ast
import inspect
from functools import cache
from itertools import pairwise

import msgspec
from msgspec import inspect as types

from kuota.api import quantity
from kuota.api.documents import Json

_OPAQUE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "x-kubernetes-map-type": "atomic"}
_QUANTITY = {"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, {"type": "string"}]}


def object_schema(model: type) -> Json:
    schema = field_schema(model)
    for part in schema["properties"].values():
        part.pop("default", None)  # An object without `spec` stays without, as in Kueue.
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    return schema


def field_schema(model: type) -> Json:
    return _schema(types.type_info(model))


def _schema(kind: types.Type) -> Json:
    match kind:
        case types.Metadata():
            return _schema(kind.type) | (kind.extra_json_schema or {})
        case types.UnionType():
            options = [option for option in kind.types if not isinstance(option, types.NoneType)]
            return _schema(options[0]) if len(options) == 1 else {**_QUANTITY, "pattern": quantity.PATTERN}
        case types.StructType():
            return _struct(kind)
        case types.RawType() | types.DictType(value_type=types.AnyType()):
            return dict(_OPAQUE)
        case types.DictType():
            return _present(type="object", additionalProperties=_schema(kind.value_type), maxProperties=kind.max_length)
        case types.ListType() | types.VarTupleType():
            items = _schema(kind.item_type)
            return _present(type="array", items=items, minItems=kind.min_length, maxItems=kind.max_length)
        case types.LiteralType():
            return {"type": "string", "enum": list(kind.values)}
        case types.StrType():
            return _present(type="string", minLength=kind.min_length, maxLength=kind.max_length)
        case types.IntType():
            return _present(type="integer", format="int64", minimum=kind.ge)
        case types.BoolType():
            return {"type": "boolean"}
    raise TypeError(f"no schema for {kind}")


def _struct(kind: types.StructType) -> Json:
    properties = {}
    for field in kind.fields:
        if field.name == "metadata":
            continue
        schema = properties[field.encode_name] = _schema(field.type)
        if description := _descriptions(kind.cls).get(field.name):
            schema["description"] = description
        if field.default is not msgspec.NODEFAULT and field.default:
            schema["default"] = field.default
        elif isinstance(field.default_factory, type) and issubclass(field.default_factory, msgspec.Struct):
            schema["default"] = {}
    required = [field.encode_name for field in kind.fields if field.required]
    return _present(
        type="object", description=inspect.getdoc(kind.cls), properties=properties, required=required or None
    )


@cache
def _descriptions(model: type) -> dict[str, str]:
    """The string under each field of a class."""
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(below.value)
        for field, below in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def _present(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
