"""Annotations that give a setting's range. Settings are checked against those of the part that takes them."""

from typing import Annotated, Literal

from annotated_types import Ge, Gt, Interval

PositiveInt = Annotated[int, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
OpenFraction = Annotated[float, Interval(gt=0, lt=1)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
