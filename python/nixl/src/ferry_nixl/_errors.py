"""NIXL's exceptions. As there, each derives directly from Exception."""


class nixlNotPostedError(Exception):
    status = "NIXL_ERR_NOT_POSTED"


class nixlInvalidParamError(Exception):
    status = "NIXL_ERR_INVALID_PARAM"


class nixlBackendError(Exception):
    status = "NIXL_ERR_BACKEND"


class nixlNotFoundError(Exception):
    status = "NIXL_ERR_NOT_FOUND"


class nixlMismatchError(Exception):
    status = "NIXL_ERR_MISMATCH"


class nixlNotAllowedError(Exception):
    status = "NIXL_ERR_NOT_ALLOWED"


class nixlRepostActiveError(Exception):
    status = "NIXL_ERR_REPOST_ACTIVE"


class nixlUnknownError(Exception):
    status = "NIXL_ERR_UNKNOWN"


class nixlNotSupportedError(Exception):
    status = "NIXL_ERR_NOT_SUPPORTED"


class nixlRemoteDisconnectError(Exception):
    status = "NIXL_ERR_REMOTE_DISCONNECT"


class nixlCancelledError(Exception):
    status = "NIXL_ERR_CANCELED"


class nixlNoTelemetryError(Exception):
    status = "NIXL_ERR_NO_TELEMETRY"


def failure(kind: type[Exception], cause: str) -> Exception:
    """Return an exception whose text is NIXL's, which is the name of a status, followed by the cause."""
    return kind(f"{vars(kind)['status']}: {cause}")
