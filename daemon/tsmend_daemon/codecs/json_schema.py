"""What a JSON Schema says of each place in a message, through `$ref`, `allOf`, `oneOf`, `anyOf` and `if`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urljoin

from jsonschema import Draft7Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7

_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
ANY_TYPE = frozenset(_TYPES.values())
_CHOICES = ("oneOf", "anyOf")
# The keywords that a message may break even when its types, bounds and required properties are right.
_FURTHER = {
    *("if", "not", "enum", "const", "pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "contains", "minProperties", "maxProperties", "propertyNames"),
    *("patternProperties", "unevaluatedProperties", "dependencies", "dependentRequired", "dependentSchemas"),
}


class Rule:
    """A schema, or one inside it. A `$ref` is looked up among the registry's references, and is never fetched."""

    def __init__(self, schema: Any, validator: Any, resolver: Any, is_simple: bool) -> None:
        self.schema: dict[str, Any] = schema if isinstance(schema, dict) else {"type": []} if schema is False else {}
        self.is_simple = is_simple  # whether types alone settle all of the whole schema's choices and demands
        self._validator, self._resolver = validator, resolver
        self._properties = {name: self._rule(each) for name, each in self.schema.get("properties", {}).items()}
        self._by_type: dict[str, list[Rule]] = {}

    @classmethod
    def root(cls, schema: Any, references: dict[str, Any]) -> Rule:
        resource = Resource.from_contents(schema, DRAFT7)
        registry: Registry[Any] = Registry().with_resources(
            (uri, Resource.from_contents(other, DRAFT7))
            for name, other in references.items()
            for uri in (name, urljoin(resource.id() or "", name))
        )
        validator = validator_for(schema, Draft7Validator)(schema, registry=registry)
        return cls(schema, validator, registry.resolver_with_root(resource), _is_simple([schema, references]))

    @cached_property
    def types(self) -> frozenset[str]:
        declared = self.schema.get("type", ANY_TYPE)
        types = frozenset([declared] if isinstance(declared, str) else declared)
        types |= {"integer"} if "number" in types else set()
        if (listed := [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")) is not None:
            types &= {_TYPES[type(value)] for value in listed}
        choices = (frozenset().union(*(each.types for each in choice)) for choice in self._choices)
        return types.intersection(*(part.types for part in self._parts), *choices)

    def accepts(self, value: Any) -> bool:
        try:
            return next(self._validator.descend(value, self.schema, resolver=self._resolver), None) is None
        except Unresolvable:
            return True

    def applying(self, example: Any) -> list[Rule]:
        """This rule and all that it brings in, with each choice made as the example makes it."""
        kind = _TYPES[type(example)]
        if self.is_simple and kind in self._by_type:
            return self._by_type[kind]
        brought = [*self._parts, *self._chosen(example, kind)]
        rules = self._by_type[kind] = [self, *(rule for each in brought for rule in each.applying(example))]
        return rules

    def child(self, name: str) -> Rule | None:
        return self._properties.get(name) or self._other_properties

    @cached_property
    def _other_properties(self) -> Rule | None:
        is_known = "additionalProperties" in self.schema and "patternProperties" not in self.schema
        return self._rule(self.schema["additionalProperties"]) if is_known else None

    @cached_property
    def _parts(self) -> list[Rule]:
        parts = list(map(self._rule, self.schema.get("allOf", ())))
        try:
            found = self._resolver.lookup(self.schema["$ref"])
        except KeyError, Unresolvable:
            return parts
        return [*parts, Rule(found.contents, self._validator, found.resolver, self.is_simple)]

    @cached_property
    def _choices(self) -> list[list[Rule]]:
        return [list(map(self._rule, self.schema[key])) for key in _CHOICES if key in self.schema]

    @cached_property
    def _condition(self) -> list[Rule]:
        return [self._rule(self.schema.get(key)) for key in ("if", "then", "else")]

    def _chosen(self, example: Any, kind: str) -> Iterator[Rule]:
        for choice in self._choices:
            fitting = [each for each in choice if kind in each.types]
            yield from fitting if len(fitting) < 2 else [next((r for r in fitting if r.accepts(example)), fitting[0])]
        if "if" in self.schema:
            test, then, otherwise = self._condition
            yield then if test.accepts(example) else otherwise

    def _rule(self, schema: Any) -> Rule:
        has_id = isinstance(schema, dict) and "$id" in schema
        resolver = self._resolver.in_subresource(DRAFT7.create_resource(schema)) if has_id else self._resolver
        return Rule(schema, self._validator, resolver, self.is_simple)


def _is_simple(schema: Any) -> bool:
    """Errs towards False: a property may have a keyword's name."""
    if isinstance(schema, list):
        return all(map(_is_simple, schema))
    if not isinstance(schema, dict):
        return True
    choices = (schema[key] for key in _CHOICES if key in schema)
    return _FURTHER.isdisjoint(schema) and all(map(_differ_in_type, choices)) and all(map(_is_simple, schema.values()))


def _differ_in_type(choice: Any) -> bool:
    types = [each.get("type") if isinstance(each, dict) else None for each in choice]
    names = {"number" if name == "integer" else name for name in types if isinstance(name, str)}
    return len(names) == len(types)
