"""The base of every section of params.yaml."""

from typing import Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

Auto = Literal["auto"]
T = TypeVar("T")


class Section(BaseModel):
    """Each field's docstring becomes its comment in the params.yaml that `init` writes."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_stray_boolean(cls, value: object, info: ValidationInfo) -> object:
        """pydantic would take `epochs: true` as one epoch."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError(f"it takes a number or a name, not {str(value).lower()}.")
        return value


def unless_auto(value: T | Auto, default: T) -> T:
    """`value`, or `default` where the user left the choice to us."""
    return default if value == "auto" else value
