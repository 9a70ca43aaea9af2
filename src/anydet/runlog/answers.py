"""How a store answers: in time or not, and with a refusal or with an outage."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from mlflow.exceptions import MlflowException
from requests import RequestException

T = TypeVar("T")

# The store has understood, and would answer the same at any later time.
_FINAL = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "INVALID_STATE")
# HTTP statuses that say nothing about the request: no login, too many requests, no service.
_PASSING = (401, 429, 499, 503, 504)


def within(seconds: float, request: Callable[[], T]) -> T:
    """Make a request, and raise TimeoutError if it takes longer than `seconds`.

    MLflow's own timeout is one for the whole process, and has to be long enough for uploads.
    """
    answer = Future[T]()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    if not wait([answer], seconds).done:
        raise TimeoutError(f"it gave no answer in {seconds:g} seconds")
    return answer.result()


def is_refusal(error: BaseException) -> bool:
    """Whether the store has turned this request down, and may well take the next one.

    MLflow calls each status that it does not know, such as a proxy's 413, an internal error. A lost
    connection and a 5xx differ from those in that they come from an error of `requests`.
    """
    return (
        isinstance(error, MlflowException)
        and error.get_http_status_code() not in _PASSING
        and not isinstance(error.__context__, RequestException)
    )


def is_final(error: BaseException) -> bool:
    """Whether asking again is of no use, as for an invalid value or a deleted run."""
    return isinstance(error, MlflowException) and error.error_code in _FINAL
