"""The rules that every manifest field follows: two spellings, null for absent, and values as people type them."""

from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from reconciler.manifest.loader import Spelled
from reconciler.model.values import as_text, map_leaves, seconds, suggest

T = TypeVar("T")


class Stray(NamedTuple):
    """Stands in for a key that is refused, so that pydantic reports it along with every other error."""

    key: str
    code: str
    message: str


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        alias_generator=to_camel,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = spellings(cls)
        fields: dict[str, Any] = {}
        for key, value in data.items():
            name = known.get(key)
            if name is None:
                fields[f"!{key}"] = cls._stray(key)
            elif name in fields:
                fields[f"!{key}"] = Stray(key, "duplicate-key", f"{name!r} is set in both spellings; keep one")
            elif value is not None or name == "scopes":  # Forgetting the scopes must not open a tool.
                fields[name] = value
        return fields

    @classmethod
    def _stray(cls, key: str) -> Stray:
        names = set(spellings(cls).values())
        remedy = suggest(key, names, f"the fields here are {', '.join(sorted(names))}")
        return Stray(key, "unknown-field", f"unknown field {key!r}; {remedy}")


@cache
def spellings(model: type[Model]) -> dict[str, str]:
    """Each accepted spelling of a model's fields, and the one that messages use."""
    return {
        spelling: field.alias or name
        for name, field in model.model_fields.items()
        for spelling in (name, to_camel(name))
    }


def _number(value: Any) -> Any:
    return value.number if type(value) is Spelled else value


def _spelling(value: Any) -> Any:
    return value.text if type(value) is Spelled else value


def _text(value: Any) -> Any:
    return as_text(value) if isinstance(value, int | float) else _spelling(value)


def _duration(value: Any) -> float:
    return seconds(str(_number(value)))


def _one_or_more(value: Any) -> Any:
    return value if value is None or isinstance(value, dict | list) else [value]


Text = Annotated[str, BeforeValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Duration = Annotated[float, BeforeValidator(_duration), WithJsonSchema({"type": ["number", "string"]})]
Many = Annotated[list[T], BeforeValidator(_one_or_more)]
JsonValue = Annotated[Any, AfterValidator(lambda value: map_leaves(value, _number))]
JsonObject = Annotated[dict[str, Any], AfterValidator(lambda value: map_leaves(value, _number))]
TextObject = Annotated[dict[str, Any], AfterValidator(lambda value: map_leaves(value, _spelling))]
"""For a query or a form, where `1.10` will be sent as text."""
