"""Libraries that work on data in memory: numpy, pandas, matplotlib, templates and parsers."""

from __future__ import annotations

import operator
import os
from typing import TYPE_CHECKING, Any

from ..codec import live
from ..codec.classes import Adapter, adapt, vouch_for
from ..codec.objects import ByType
from ..rules.table import Kind, define, handles
from ..runtime import backstop
from ..runtime.calls import as_activity, as_block
from ..runtime.files import open_durably

if TYPE_CHECKING:
    from ..runtime.execution import Execution

define(
    Kind.PURE,
    """
    bs4 jinja2 markupsafe tabulate attr attrs numpy matplotlib cycler numpy.random..seed
    """,
    since=1,
)
define(
    Kind.CALLS,
    """
    numpy..vectorize numpy..frompyfunc numpy..apply_along_axis yaml pandas pandas..to_dict
    pandas..to_list pandas..to_numpy pandas..to_frame pandas..to_numeric pandas..to_period
    pandas..to_timedelta pandas..to_timestamp pandas..to_pydatetime pandas..to_records
    pandas..to_series
    """,
    since=1,
)
define(Kind.READ, "pandas..now pandas..today pandas..utcnow", since=1)
define(
    Kind.ACTIVITY,
    """
    jinja2..dump pandas..read_* pandas..sample pandas.io numpy.random numpy..load numpy..loadtxt
    numpy..genfromtxt numpy..fromfile numpy..fromregex numpy..save numpy..savez
    numpy..savez_compressed numpy..savetxt matplotlib..imread matplotlib..imsave
    """,
    since=1,
)
define(
    Kind.OUTPUT,
    """
    pandas..to_* numpy..tofile numpy..dump matplotlib..savefig matplotlib..show matplotlib..save
    matplotlib..print_*
    """,
    since=1,
)
define(
    Kind.HANDLE,
    """
    numpy..memmap pandas..ExcelWriter pandas..ExcelFile pandas..HDFStore matplotlib..PdfPages
    """,
    since=1,
)
define(Kind.PURE, "pydantic.fields pydantic.config pydantic.functional_validators", since=2)
vouch_for("numpy pandas matplotlib bs4 pydantic")
adapt("jinja2.environment.Environment", Adapter(state=("filters", "globals", "tests")))
live.allow("pydantic_core.SchemaValidator pydantic_core.SchemaSerializer")
backstop.exempt("matplotlib.font_manager matplotlib:_get_config_or_cache_dir")


def _reduce_model_class(cls: Any) -> Any:
    """`Page[User]` is made when it is first asked for, and no module has it."""
    generic = cls.__pydantic_generic_metadata__
    return generic["origin"] and (operator.getitem, (generic["origin"], generic["args"]))


adapt("pydantic.ModelMetaclass", Adapter(reduce=_reduce_model_class))


@handles(
    "pandas..Timestamp pandas..Period pandas..to_datetime pandas..date_range numpy.datetime64",
    since=1,
)
def _moment(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """pure, unless it is asked for the present time"""
    if any(
        isinstance(it, str) and it.lower() in ("now", "today") for it in (*args, *kwargs.values())
    ):
        return execution.read(execution.rules.name_of(function), function, *args, **kwargs)
    return function(*args, **kwargs)


@handles("pandas.io.parsers.readers.read_csv pandas.read_csv", since=2, like=Kind.ACTIVITY)
def _read_csv(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """an activity, or with a chunksize, a reader over a durable file"""
    path = os.fsdecode(args[0]) if args and isinstance(args[0], (str, os.PathLike)) else ""
    is_plain_file = path.endswith((".csv", ".tsv", ".txt")) and "://" not in path
    if execution.guards or not (kwargs.get("chunksize") and is_plain_file):
        return as_activity(execution, function, args, kwargs)
    options: dict[str, Any] = {"encoding": kwargs.get("encoding") or "utf-8", "newline": ""}
    file = open_durably(
        execution, os.path.expanduser(path), errors=kwargs.get("encoding_errors"), **options
    )
    reader = function(file, *args[1:], **kwargs)
    reader.handles.created_handles.append(file)
    return execution.files.add_reader(_Chunks(reader), path, lambda it: it.count)


class _Chunks(ByType):
    """Its own methods would be activities."""

    closed, count = False, 0

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def get_chunk(self, size: int | None = None) -> Any:
        self.count += 1
        return self._reader.get_chunk(size)

    __next__ = get_chunk

    def __iter__(self) -> _Chunks:
        return self

    __enter__ = __iter__

    def close(self, *exception: object) -> None:
        self._reader.close()

    __exit__ = close


@handles(
    "pandas.io.excel.ExcelWriter.__init__ pandas.ExcelWriter.__init__",
    since=2,
    like=Kind.HANDLE,
)
def _excel_writer(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a workbook in memory, over a durable file"""
    path = args[0] if args else None
    is_new_file = isinstance(path, (str, os.PathLike)) and kwargs.get("mode", "w") == "w"
    if execution.guards or not is_new_file or not os.fsdecode(path).endswith(".xlsx"):  # type: ignore[arg-type]
        return as_block(execution, function, args, kwargs)
    writer = function(file := open_durably(execution, path, "wb"), *args[1:], **kwargs)
    writer._handles.created_handles.append(file)
    execution.made.add_all(live.parts_of(writer))
    return writer
