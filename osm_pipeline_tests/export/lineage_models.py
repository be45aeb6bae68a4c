"""Reads JSON back into the OpenLineage client's own models, which are generated from the specification."""

import types
import typing
from enum import Enum

import attrs
from openlineage.client import facet_v2
from openlineage.client.event_v2 import RunEvent
from openlineage.client.serde import Serde

_FACETS = {
    model._get_schema(): model
    for module in vars(facet_v2).values()
    if isinstance(module, types.ModuleType)
    for model in vars(module).values()
    if isinstance(model, type) and issubclass(model, facet_v2.BaseFacet)
}


def check_run_event(event):
    """The models refuse missing and unknown fields. Writing them out again shows any that they filled in."""
    assert Serde.to_dict(_read(RunEvent, event)) == event


def _read(model, value):
    origin, inner = typing.get_origin(model), typing.get_args(model)
    if origin is types.UnionType:  # with None, which is never written
        return _read(inner[0], value)
    if origin is list:
        return [_read(inner[0], each) for each in value]
    if origin is dict:
        return {key: _read(inner[1], each) for key, each in value.items()}
    if issubclass(model, Enum):
        return model(value)
    if not attrs.has(model):
        assert type(value) is model, f"{value!r} is no {model.__name__}"
        return value
    if issubclass(model, facet_v2.BaseFacet):
        facet = _FACETS[value["_schemaURL"]]
        assert issubclass(facet, model), "this facet belongs elsewhere"
        model = facet
    fields, hints = attrs.fields_dict(model), typing.get_type_hints(model)
    given = (name for name in value if fields[name].init)
    return model(**{fields[name].alias: _read(hints[name], value[name]) for name in given})
