"""Decorators that only retry, check, cache or log. A function under one keeps its own steps."""

from ..rules.table import Kind, define

define(
    Kind.PURE,
    """
    tenacity backoff retrying retry stamina ratelimit cachetools deprecated typeguard beartype
    decorator.fun typing_extensions pydantic.wrapper_function pydantic.wrapper loguru.catch_wrapper
    """,
    since=2,
)
