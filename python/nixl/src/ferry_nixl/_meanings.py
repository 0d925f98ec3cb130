"""Which of NIXL's exceptions each of Ferry's becomes. That depends on the call."""

from collections.abc import Mapping

from ferry._errors import kind_of

import ferry

from ._errors import (
    failure,
    nixlBackendError,
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
)

Classes = Mapping[type[ferry.Error], type[Exception]]


class Meanings:
    """Any error that is not named is the back end's. Frequent calls use try and translate, as with is slower."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes

    def __or__(self, more: Classes) -> "Meanings":
        return Meanings({**self._classes, **more})

    def translate(self, error: ferry.Error) -> Exception:
        if isinstance(error, ferry.ForkError):
            return error
        return failure(self._classes.get(kind_of(error), nixlBackendError), str(error).removeprefix("ferry: "))

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ferry.Error):
            raise self.translate(error) from None


_OF_USE = Meanings(
    {
        ferry.ClosedError: nixlNotFoundError,  # the memory has been deregistered, or the agent removed
        ferry.PeerLostError: nixlRemoteDisconnectError,
        ferry.ActiveError: nixlRepostActiveError,
        ferry.LimitError: nixlInvalidParamError,
    }
)

OF_SET_UP = Meanings({ferry.InvalidError: nixlInvalidParamError})
OF_LOCAL_TRANSFER = _OF_USE | {ferry.InvalidError: nixlNotPostedError}
# A peer refuses memory that it has deregistered. To engines, only this class says that no more bytes can arrive.
OF_REMOTE_TRANSFER = OF_LOCAL_TRANSFER | {ferry.RevokedError: nixlRemoteDisconnectError}
OF_CALL = _OF_USE | {
    ferry.RangeError: nixlInvalidParamError,
    ferry.InvalidError: nixlInvalidParamError,
    ferry.NotFoundError: nixlNotFoundError,
    ferry.DeniedError: nixlNotAllowedError,
}
OF_METADATA = OF_CALL | {ferry.Error: nixlMismatchError, ferry.ExistsError: nixlNotAllowedError}
