"""The types of the library's arguments."""

from collections.abc import Iterable
from os import PathLike
from typing import TypeAlias

from numpy.typing import ArrayLike

from memtui.stores.custom import Store

Number = float | str | None  # as a number, or as it would be typed: "2k", "2^20"
Numbers = Number | Iterable[Number]  # or "a,b,c", or "lo:hi" for doublings
Names = str | Iterable[str] | None
Stores = str | Store | Iterable[str | Store] | None
Source: TypeAlias = str | PathLike[str] | ArrayLike | None
