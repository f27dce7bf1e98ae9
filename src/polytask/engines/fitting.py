"""The way into a fit: at once if the table is small, and otherwise by a sample and then shards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from polytask.arguments import generator, listed
from polytask.encoding.crossed import CrossedColumn
from polytask.encoding.identities import recording
from polytask.encoding.inputs import copies_of, is_list_of_text, read_weights
from polytask.encoding.labelled import Labelled
from polytask.encoding.launches import without_prelaunch
from polytask.encoding.periods import refuse_stray_date
from polytask.encoding.schema import Schema
from polytask.engines import recent
from polytask.engines.base import Engine, Raw, T, joined
from polytask.engines.dealing import Deal
from polytask.engines.local import FromFile, InMemory
from polytask.engines.merging import Change, merged, without_change
from polytask.engines.opening import on_cluster, reader
from polytask.engines.sampling import Sizes, draw_sample
from polytask.errors import PolytaskError, warn
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.store import HeadStore
from polytask.model.sums import Sums
from polytask.model.terms import Crossed, Dynamic
from polytask.model.terms.base import Query
from polytask.report.progress import progress_bar
from polytask.tables import streams
from polytask.tables.contents import contents_of
from polytask.tables.dates import habits_of
from polytask.tables.frames import as_table
from polytask.tables.ids import read_ids
from polytask.tables.streams import Stream
from polytask.tables.table import Habits, Table
from polytask.training.absorbing import with_heads
from polytask.training.fit import fit_rows
from polytask.training.options import Options
from polytask.training.periods import fit_sums, sums_of, with_rows_noted
from polytask.training.preparing import screened

# Beyond this, a model keeps no hash of each row's inputs, and may skip a series' distant past.
VERY_LARGE = 2_000_000


def fit(X: Any, y: Any, sample_weight: Any, options: Options) -> Fitted:
    roles, wide, counts_rows = options.roles, is_list_of_text(y), y is None
    engine = None if counts_rows and not roles.every else _in_parts(X, y, sample_weight)
    task, key = (list(map(str, listed(each))) for each in (roles.task, roles.key))

    def schema_of(raw: Raw, y: Any) -> Schema:
        schema = roles.schema(raw.table, raw.targets, wide, y, sample_weight)
        return replace(schema, timetable=replace(schema.timetable, counts_rows=counts_rows))

    labels = None
    if engine is None:
        table, targets, wide, y = roles.split(X, y, sample_weight)
        raw = Raw(table, targets, read_weights(sample_weight, table))
        labels = None if y is None or isinstance(y, Table) else y
        if roles.weighting == "frequency" and raw.weight is not None:
            raw = raw._replace(weight=None).take(copies_of(raw.weight))
            y = _taken(labels, raw)
        if raw.table.n_rows <= streams.SHARD_ROWS and not options.distributed:
            schema = schema_of(raw, y)
            data = Labelled(raw.table, schema.targets.read(raw.targets), raw.weight)
            return _fit_table(schema, schema.with_targets(data), options)
        task, key = (list(map(table.resolve, listed(each))) for each in (roles.task, roles.key))
        engine = InMemory(raw)
    elif roles.weighting == "frequency" and sample_weight is not None:
        raise PolytaskError("Frequency weights need X in memory. Read it into a dataframe first.")
    if options.distributed:
        from polytask.engines.torchrun import Ranks

        engine, labels = Ranks.of(engine, task), None
    large = _Large.of(
        engine, task, key, options, are_series=roles.order_by is not None and not roles.every
    )
    sample, recurring = large.sample()
    schema = _with_recurring(schema_of(sample, _taken(labels, sample)), recurring)
    data = sample.labelled(schema)
    if sample.table.n_rows == large.sizes.n_rows:
        return engine.once(partial(_fit_table, schema, data, options))
    return large.fit_periods(schema, data) if roles.every else large.fit(schema, data)


def _in_parts(X: Any, y: Any, sample_weight: Any) -> Engine | None:
    if stream := Stream.open(X):
        is_named = isinstance(sample_weight, str)
        weight = sample_weight if is_named else read_weights(sample_weight, stream)
        return FromFile(stream, reader(y, weight, len(stream.sample.names)))
    return on_cluster(X, y, sample_weight)


def _taken(labels: Any, raw: Raw) -> Any:
    """Take these rows' labels, in the types that the user gave them."""
    return None if labels is None else np.asarray(labels, dtype=object)[raw.targets.numbers]


def _with_recurring(schema: Schema, names: tuple[str, ...]) -> Schema:
    times = schema.timetable
    taken = {*times.columns, *times.unread, *schema.ids, *schema.measures, *schema.unread}
    found = (CrossedColumn(name, is_category=True) for name in names if name not in taken)
    return replace(schema, crossed=(*schema.crossed, *found))


def _dated(schema: Schema, data: Labelled) -> Labelled:
    return data._replace(table=schema.timetable.as_dates(data.table))


def _checked(schema: Schema, data: Labelled) -> Labelled:
    data = _dated(schema, data)
    for name in schema.timetable.columns[:1]:
        refuse_stray_date(data.table, name)
    return data


def _fit_table(schema: Schema, data: Labelled, options: Options) -> Fitted:
    data = _checked(schema, data)
    if not schema.timetable.every:
        return fit_rows(schema, data, options)
    fitted = fit_sums(
        schema, sums_of(schema, data), data, data.table, partial(fit_rows, options=options)
    )
    return with_rows_noted(fitted, data)


@dataclass(frozen=True)
class _Large:
    engine: Engine
    sizes: Sizes
    deal: Deal
    options: Options
    are_series: bool

    @classmethod
    def of(
        cls, engine: Engine, task: list[str], key: list[str], options: Options, *, are_series: bool
    ) -> _Large:
        sizes = Sizes.of(engine, task)
        return cls(engine, sizes, sizes.deal(key, are_series=are_series), options, are_series)

    def sample(self) -> tuple[Raw, tuple[str, ...]]:
        rng = generator(self.options.random_state)
        chances = self.engine.once(
            lambda: self.sizes.chances(rng, streams.SHARD_ROWS, are_series=self.are_series)
        )
        return draw_sample(self.engine, self.sizes, chances)

    def _shards(
        self, stage: str, work: Callable[[Labelled], T], schema: Schema, habits: Habits
    ) -> Iterator[T]:
        with progress_bar(self.options.verbose) as progress:
            progress(stage, 0.0)
            for i, found in enumerate(
                self.engine.map(partial(_of_shard, work, schema, habits), self.deal)
            ):
                progress(stage, min((i + 1) / self.deal.count, 1))
                yield from found

    def fit(self, schema: Schema, data: Labelled) -> Fitted:
        data, n_tasks = _checked(schema, data), len(self.sizes.counts)
        is_very_large = self.sizes.n_rows > VERY_LARGE
        data = recent.latest_part(schema, data) if is_very_large and self.are_series else data
        model = self.engine.once(
            partial(fit_rows, schema, data, self.options, n_tasks)
        ).for_new_tasks()
        model = replace(model.with_term(replace(model.grouped, groups=HeadStore())), trained=())
        if model.ledger.identity == "inputs" and is_very_large:
            model = replace(model, ledger=replace(model.ledger, identity=""))
        is_long = is_very_large and model.terms_of(Dynamic)
        return (self._recent(model, data) if is_long else self)._with_heads(model, data)

    def _recent(self, model: Fitted, data: Labelled) -> _Large:
        window = self.engine.once(lambda: recent.shortest_window(model, _kept(model, data)))
        if window is None:
            return self
        warn(
            f"Each series learns from its last {window} steps. On a sample of the series, earlier "
            "rows did not improve the forecasts."
        )
        count = -(-int(self.sizes.counts["rows"].clip(None, window).sum()) // streams.SHARD_ROWS)
        keeps = recent.Recent.of(self.engine, model, window)
        return replace(self, deal=replace(self.deal, count=count, keeps=keeps))

    def _with_heads(self, model: Fitted, data: Labelled) -> Fitted:
        schema, habits = model.schema, model.schema.habits
        if model.crossings:  # they tie all tasks together, so they are learnt before any head
            learnt = merged(
                model, self._shards("Learning the ids", partial(_of_ids, model), schema, habits)
            )
            # The model has had the sample's rows already, and the shards have them too.
            model = without_change(learnt, model, _of_ids(model, data))
        model = merged(
            model, self._shards("Fitting the heads", partial(_of_heads, model), schema, habits)
        )
        return replace(model, trained=(trained := tuple(model.store.ids)), n_trained=len(trained))

    def fit_periods(self, schema: Schema, data: Labelled) -> Fitted:
        dated = [
            name for name in schema.timetable.columns if contents_of(data.table[name]) == "date"
        ]
        data, habits = _checked(schema, data), habits_of(data.table, dated)
        sums, examples = reduce(
            _added, self._shards("Summing", partial(_of_sums, schema), schema, habits)
        )

        def fit(schema: Schema, rows: Labelled) -> Fitted:
            if rows.table.n_rows <= streams.SHARD_ROWS:
                return fit_rows(schema, rows, self.options)
            raw = Raw(
                rows.table,
                as_table(dict(zip(schema.targets.names, rows.values, strict=True))),
                None,
            )
            large = _Large.of(
                InMemory(raw), [*schema.stated_task], [], self.options, are_series=True
            )
            return large.fit(schema, large.sample()[0].labelled(replace(schema, key=())))

        model = self.engine.once(
            partial(fit_sums, schema, sums, data, examples.with_habits(habits), fit)
        )
        return merged(
            model, self._shards("Noting the rows", partial(_of_notes, model), model.schema, habits)
        )


def _of_shard(work: Callable[[Labelled], T], schema: Schema, habits: Habits, whole: Raw) -> list[T]:
    if not (raw := whole.usable()).table.n_rows:
        return []
    are_sums = bool(schema.timetable.span)  # whose keys are those of example rows
    return [
        work(_dated(schema, raw.labelled(replace(schema, key=()) if are_sums else schema, habits)))
    ]


def _kept(model: Fitted, data: Labelled) -> Encoded:
    data = without_prelaunch(model.schema, screened(model.schema, data))
    return model.schema.encode(data.table, data)


def _of_ids(model: Fitted, data: Labelled) -> Change:
    [term] = model.terms_of(Crossed)
    return Change.between(model, model.with_term(term.absorb(Query(model, _kept(model, data)))))


def _of_heads(model: Fitted, data: Labelled) -> Change:
    new = replace(model, ledger=recording(model.ledger, model.schema, data))
    for term in model.terms_of(Crossed):
        new = new.with_term(replace(term, has_next_rows=True))
    return Change.between(model, with_heads(new, _kept(model, data)))


def _of_notes(model: Fitted, data: Labelled) -> Change:
    return Change.between(model, with_rows_noted(model, data))


def _of_sums(schema: Schema, data: Labelled) -> tuple[Sums, Table]:
    return sums_of(schema, data), _one_of_each(data.table, schema.task)


def _added(first: tuple[Sums, Table], second: tuple[Sums, Table]) -> tuple[Sums, Table]:
    return first[0].merged(second[0]), joined([first[1], second[1]])


def _one_of_each(table: Table, task: tuple[str, ...]) -> Table:
    return joined([table.take(np.unique(read_ids(table, task)[1], return_index=True)[1])])
