"""A Store or a Table as a torch Dataset, for those who keep DataLoader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch.utils.data

from arraystash._loader import field_names
from arraystash._sources import Source
from arraystash._store import Store, open
from arraystash._table import Table

__all__ = ["Dataset"]


class Dataset(torch.utils.data.Dataset[Any]):
    """Items by position. A DataLoader fetches each batch of them in one call.

    Args:
        source: a Store or a Table, or what `arraystash.open` takes, which then gives tensors.
        fields: read only these of each record, as a dict.
        transform: called on each item.
        options: those of `arraystash.open`.
    """

    def __init__(
        self,
        source: Store | Table | Source,
        *,
        fields: Iterable[str] | str | None = None,
        transform: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(source, (Store, Table)):
            source = open(source, **{"framework": "torch", **options})
        elif options:
            raise TypeError(f"{list(options)} are for opening, and the source is already open")
        if isinstance(source, Table) and fields is not None:
            raise ValueError(f"{source._origin()}: a table has no fields")
        self.source = source
        self.fields = field_names(fields)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Any:
        is_from_end = isinstance(self.source, Table) and -len(self) <= index < 0
        return self.__getitems__([index + len(self) if is_from_end else index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if isinstance(self.source, Table):
            items = self.source.__getitems__(indices)
        elif self.fields is None:
            items = self.source.read_many(indices)
        else:
            columns = {name: self.source.read_many(indices, field=name) for name in self.fields}
            items = [{name: columns[name][i] for name in columns} for i in range(len(indices))]
        return items if self.transform is None else list(map(self.transform, items))
