"""The column that orders each task's rows in time."""

from __future__ import annotations

from dataclasses import dataclass

from polytask.encoding.features.columns import DateColumn
from polytask.encoding.features.encoder import read_times
from polytask.model.arrays import Floats
from polytask.model.scale import Scale
from polytask.tables.contents import Contents, contents_of
from polytask.tables.dates import read_moments, zone_of
from polytask.tables.table import Table


@dataclass(frozen=True)
class Clock:
    """The column that orders each task's rows."""

    name: str
    contents: Contents
    scale: Scale
    dates: DateColumn | None = None  # tells the local time, if the column holds dates

    @classmethod
    def fit(cls, table: Table, name: str) -> Clock:
        contents, dates = contents_of(table[name]), None
        if contents == "date":
            dates = DateColumn.fit(name, read_moments(table, name), zone_of(table[name]))
        return cls(name, contents, Scale.fit(read_times(table, name, contents)), dates)

    def read(self, table: Table) -> Floats:
        moments = read_times(table, self.name, self.contents)
        return self.scale(self.dates.local_days(table) if self.dates else moments)

    def moments(self, time: Floats) -> Floats:
        """Convert what `read` gives back to the column's numbers, or to days since 1970."""
        moments = self.scale.centre + self.scale.spread * time
        return (moments * 86_400_000).round() / 86_400_000 if self.dates else moments
