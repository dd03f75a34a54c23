"""Types for parts' options. An option is an argument like `hidden: Annotated[Size, "Its help."] = 64`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower)
Count = Annotated[int, Field(ge=1)]
Size = Annotated[int, Field(ge=1, le=4096)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
MAX_DISTRACTORS = 4095
NamePairs = tuple[tuple[str, str], ...]
