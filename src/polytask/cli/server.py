"""The web application behind `polytask serve`."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, create_model

from polytask.cli.models import open_saved
from polytask.encoding.features.columns import NumberColumn
from polytask.errors import PolytaskError, collecting_warnings, warn, warn_if_mostly_unseen
from polytask.explanation.contributions import contribution_columns
from polytask.model.fitted import Fitted
from polytask.persistence.files import Saved, save
from polytask.report.records import plain
from polytask.report.text import printable
from polytask.serving import adapting, future, ranking
from polytask.serving.answers import announced
from polytask.serving.columns import Wanted, prediction_columns
from polytask.serving.repeats import Repeats
from polytask.serving.summary import summary
from polytask.tables import limits
from polytask.tables.drafts import updating
from polytask.tables.frames import as_table
from polytask.tables.table import Table

BODY_BYTES, ANSWER_ROWS = 10 * 2**20, 200_000
ANSWER_CELLS = 3 * ANSWER_ROWS  # rows times answers: a prediction and two limits, or more
STALL_SECONDS, BODY_SECONDS = 10, 120  # between two parts of a body, and for all of it
_EXPLAINED = 1000
_FEW_CELLS, _KEPT_REQUESTS = 64, 1000

Text = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]
Cell = Text | int | Number | bool
Tasks = Annotated[list[Cell | list[Cell]], Field(min_length=1, max_length=10_000)]
RowCell = str | int | Number | bool | list[Number] | list[str] | None  # free text may be long
Rows = Annotated[list[dict[Text, RowCell]], Field(min_length=1)]


class ModelFile:
    """The file is the truth. A model is never changed, only replaced, so readers need no lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = self._stamp(), open_saved(path)

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _current(self) -> Saved:
        stamp, saved = self._held
        if (now := self._stamp()) != stamp:
            self._held = now, (saved := open_saved(self._path))
        return saved

    def read(self) -> Fitted:
        try:
            return self._current().fitted
        except PolytaskError:  # a job may be halfway through copying a new one over it
            warn("The model's file cannot be read just now, so the last good model answered.")
            return self._held[1].fitted

    def change(self, update: Callable[[Fitted], Fitted]) -> None:
        """It returns once the change is on the disk."""
        with _unavailable(), updating(self._path):
            saved = self._current()
            try:
                new = saved._replace(fitted=update(saved.fitted))
            except PolytaskError as error:
                raise HTTPException(422, printable(str(error))) from None
            if new.fitted is not saved.fitted:
                save(self._path, new)
                self._held = self._stamp(), new


@contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except PolytaskError as error:
        raise HTTPException(503, printable(str(error))) from None


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Asked(_Body):
    level: Share = 0.9
    quantiles: Annotated[list[Share], Field(max_length=100)] = []
    cdf: Annotated[list[Number], Field(max_length=100)] = []
    contributions: bool = Field(
        default=False, description="Also split each prediction into its parts."
    )

    @property
    def n_answers(self) -> int:
        return 3 + len(self.quantiles) + len(self.cdf)


class Forget(_Body):
    tasks: Tasks


class Forecast(_Asked):
    steps: Annotated[int, Field(ge=1, le=10_000)] = 12
    until: Cell | None = None
    rows: Rows | None = Field(None, description="Future values of the other columns.")


class Rank(_Body):
    tasks: Tasks
    column: Text
    n: Annotated[int, Field(ge=1, le=10_000)] = 10
    level: Share = 0.9
    rows: Rows | None = Field(None, description="The other columns that the model reads.")
    exclude: Rows | None = None


def _rows_of(fitted: Fitted, *, with_targets: bool) -> Any:
    """The type of a list of rows. The model itself checks them, as its file may be replaced."""
    schema = fitted.schema
    numbers = {
        c.name for c in schema.encoder.columns if isinstance(c, NumberColumn) and not c.in_hours
    }
    numbers |= {target.name for target in schema.targets.columns if not target.classes}
    labels = [] if schema.timetable.counts_rows else schema.targets.names
    labels += [*schema.targets.statuses, *sorted(schema.unread)]
    names, numbers = [*schema.needed, *labels * with_targets], numbers | {schema.weight or ""}
    types = dict.fromkeys(numbers, "number") | {
        c.name: "array" for c in schema.texts if not c.length
    }
    kinds = {name: {"type": [types.get(name, "string"), "null"]} for name in names}
    required = [name for name in schema.needed if name not in fitted.carried]
    row = Annotated[
        dict[Text, RowCell],
        Field(json_schema_extra={"properties": kinds, "required": required}),
    ]
    return Annotated[list[row], Field(min_length=1)]


def _table(rows: list[dict[str, Any]] | None) -> Table | None:
    return as_table(rows) if rows else None


def _answer(fitted: Fitted, table: Any, n_rows: int, asked: _Asked) -> dict[str, Any]:
    limits.check_answers(n_rows * len(fitted.schema.targets.columns), asked.n_answers, ANSWER_CELLS)
    predictive = announced(fitted, table := fitted.read(table))
    warn_if_mostly_unseen(predictive.n_unseen / predictive.task_rows.shape[1])
    wanted = Wanted(asked.level, asked.quantiles, asked.cdf)
    found = prediction_columns(fitted.schema.targets, predictive, wanted)
    if asked.contributions:
        count = n_rows * len(fitted.schema.targets.columns)
        limits.refuse_beyond(_EXPLAINED, count, "Rows with contributions", "Ask in parts.")
        found |= contribution_columns(fitted, table, table)
    return found


def _as_rows(columns: dict[str, Any] | pl.DataFrame) -> dict[str, Any]:
    if isinstance(columns, pl.DataFrame):
        columns = columns.with_columns(pl.selectors.temporal().cast(str)).to_dict(as_series=False)
    return {
        "rows": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    }


def _responding(job: Callable[[], dict[str, Any]]) -> JSONResponse:
    with collecting_warnings() as notes:
        found = job()
    return JSONResponse(plain(found | {"warnings": [*map(printable, dict.fromkeys(notes))]}))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:20]


def _limited(app: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    async def limited(
        scope: Any, receive: Callable[[], Awaitable[MutableMapping[str, Any]]], send: Any
    ) -> None:
        size, deadline = 0, time.monotonic() + BODY_SECONDS

        async def counted() -> MutableMapping[str, Any]:
            nonlocal size
            try:
                patience = min(STALL_SECONDS, deadline - time.monotonic())
                message = await asyncio.wait_for(receive(), patience)
            except TimeoutError:
                raise HTTPException(
                    408, "The body came too slowly.", {"Connection": "close"}
                ) from None
            if (size := size + len(message.get("body", b""))) > BODY_BYTES:
                raise HTTPException(413, f"A body may have at most {BODY_BYTES:,} bytes.")
            return message

        await app(scope, counted, send)

    return limited


def create_app(path: Path, token: str | None) -> FastAPI:
    """A token guards every call but /health. Without one, the model cannot be changed."""
    file, bearer = ModelFile(path), HTTPBearer(auto_error=False)
    # Changes queue for a thread of their own, so that they take none from the readers.
    writer = ThreadPoolExecutor(1)
    bodies: dict[str, str] = {}  # a hash of each request's, which is not for the file

    async def writing(job: Callable[[], dict[str, Any]]) -> JSONResponse:
        return await asyncio.wrap_future(writer.submit(_responding, job))

    async def authorised(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    ) -> None:
        if not token:
            raise HTTPException(
                403, "The server was started without POLYTASK_TOKEN, so it only reads."
            )
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            raise HTTPException(
                401, "This call needs the bearer token.", {"WWW-Authenticate": "Bearer"}
            )

    writers = [Depends(authorised)]
    readers = writers if token else []
    app = FastAPI(title="polytask", openapi_url=None)
    app.add_middleware(_limited)
    Predict: Any = create_model(
        "Predict", __base__=_Asked, rows=_rows_of(file.read(), with_targets=False)
    )
    Adapt: Any = create_model(
        "Adapt",
        __base__=_Body,
        rows=_rows_of(file.read(), with_targets=True),
        replace=(bool, False),
        repeats=(Repeats | None, None),
        force=(bool, False),
    )

    @app.exception_handler(PolytaskError)
    async def refuse(_: Request, error: PolytaskError) -> JSONResponse:
        return JSONResponse({"detail": printable(str(error))}, 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_body(_: Request, error: RequestValidationError) -> JSONResponse:
        """Without the input, which may not be valid JSON."""
        problems = (
            f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]
        )
        return JSONResponse({"detail": printable("; ".join(problems))}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/openapi.json", dependencies=readers, include_in_schema=False)
    def openapi() -> dict[str, Any]:
        return app.openapi()

    @app.get("/summary", dependencies=readers)
    def summarise() -> JSONResponse:
        return _responding(lambda: summary(file.read()).to_dict())

    @app.post("/predict", dependencies=readers)
    async def predict(body: Predict) -> JSONResponse:
        count = len(body.rows)
        job = partial(_responding, lambda: _as_rows(_answer(file.read(), body.rows, count, body)))
        # On a few rows, threads would spend more time contending than working.
        is_quick = count * body.n_answers <= _FEW_CELLS and not body.contributions
        return job() if is_quick else await run_in_threadpool(job)

    @app.post("/forecast", dependencies=readers)
    def forecast(body: Forecast) -> JSONResponse:
        def job() -> dict[str, Any]:
            fitted, known = file.read(), _table(body.rows)
            rows = future.future(fitted, body.steps, body.until, most=ANSWER_ROWS, plan=known)
            found = _answer(fitted, future.with_known_columns(fitted, rows, known), len(rows), body)
            return _as_rows(rows.with_columns(pl.Series(*column) for column in found.items()))

        return _responding(job)

    @app.post("/rank", dependencies=readers)
    def rank(body: Rank) -> JSONResponse:
        limits.refuse_beyond(
            ANSWER_ROWS, len(body.tasks) * body.n, "Tasks times n", "Ask for fewer."
        )
        given = body.tasks, body.column, body.n, _table(body.rows), _table(body.exclude), body.level
        return _responding(lambda: _as_rows(ranking.rank(file.read(), *given)))

    @app.post("/adapt", dependencies=writers)
    async def adapt(
        body: Adapt, idempotency_key: Annotated[str | None, Header(max_length=255)] = None
    ) -> JSONResponse:
        counts = {"received": len(body.rows), "skipped": len(body.rows)}
        request = _hash(idempotency_key) if idempotency_key else None

        def update(fitted: Fitted) -> Fitted:
            content = _hash(body.model_dump_json()) if request else ""
            if request in fitted.requests:
                if bodies.get(request, content) != content:
                    raise PolytaskError("This Idempotency-Key came before with another body.")
                return fitted
            table, targets = as_table(body.rows), fitted.schema.targets
            named = [name for name in targets.names if name in table.names] or targets.names
            y = None if fitted.schema.timetable.counts_rows else named if targets.wide else named[0]
            fitted, *_, counts["skipped"] = adapting.adapt(
                fitted, table, y, discard=body.replace, repeats=body.repeats, force=body.force
            )
            if request is None:
                return fitted
            bodies[request] = content
            if len(bodies) > _KEPT_REQUESTS:
                del bodies[next(iter(bodies))]
            return replace(fitted, requests=(*fitted.requests, request)[-_KEPT_REQUESTS:])

        def job() -> dict[str, Any]:
            file.change(update)
            return counts

        return await writing(job)

    @app.post("/forget", dependencies=writers)
    async def forget(body: Forget) -> JSONResponse:
        gone: set[str] = set()

        def update(fitted: Fitted) -> Fitted:
            ids = set(fitted.task_ids(body.tasks, 1))
            gone.update(ids & fitted.known_tasks)
            if len(gone) < len(ids):  # as it is when a request is sent again
                warn(f"The model does not have {len(ids) - len(gone):,} of these tasks.")
            return fitted.forget(gone) if gone else fitted

        def job() -> dict[str, Any]:
            file.change(update)
            return {"forgotten": len(gone)}

        return await writing(job)

    return app
