"""GitPython, whose objects are names for what is in a repository, and load the rest when asked."""

from operator import attrgetter
from typing import Any

from ..codec.classes import Adapter, adapt, vouch_for
from ..instrument.patches import after_import
from ..runtime import backstop


def _made_from(cls: str, *arguments: str, state: tuple[str, ...] = ()) -> None:
    """Its copy is a new one, made from these attributes."""

    def reduce(value: Any) -> tuple[Any, ...]:
        return type(value), tuple(attrgetter(name)(value) for name in arguments)

    adapt(cls, Adapter(state=state, reduce=reduce))


vouch_for("git")
_made_from("git.repo.base.Repo", "working_dir", state=("git._environment",))
_made_from("git.cmd.Git", "working_dir", state=("_environment",))
_made_from("git.remote.Remote", "repo", "name")
_made_from("git.refs.symbolic.SymbolicReference", "repo", "path")
_made_from("git.objects.commit.Commit git.objects.tag.TagObject", "repo", "binsha")
_made_from("git.objects.tree.Tree git.objects.blob.Blob", "repo", "binsha", "mode", "path")
_made_from("git.index.base.IndexFile", "repo")
adapt(
    "git.util.IterableList",
    Adapter(reduce=lambda it: (type(it), (it._id_attr, it._prefix), None, iter(it))),
)


@after_import("git.cmd")
def _guard_reads(cmd: Any) -> None:
    """They go down the pipe of a child that is already running, where nothing else sees them."""
    backstop.guard(cmd.Git, "get_object_header stream_object_data", "read a repository")
