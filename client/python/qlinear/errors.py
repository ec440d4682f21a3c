"""One exception for each gRPC status that a caller may want to handle."""


class Error(Exception):
    """A call has failed."""


class Cancelled(Error):
    """The client was closed."""


class InvalidArgument(Error, ValueError):
    """The request, or the checkpoint that it names, is wrong."""


class DeadlineExceeded(Error, TimeoutError):
    """The call's time ran out, perhaps while the server was away."""


class NotFound(Error, LookupError):
    """There is no such model, layer, block or file."""


class PermissionDenied(Error):
    """The call needs an admin token, or its path leaves the model root."""


class ResourceExhausted(Error):
    """The server is at one of its limits."""


class FailedPrecondition(Error):
    """The client or the server is not set up for this."""


class OutOfRange(Error, OverflowError):
    """A result is too large for its type."""


class Unavailable(Error, ConnectionError):
    """The server is away, and retries are off."""


class Unauthenticated(Error):
    """The token is missing or unknown."""


_BY_CODE: dict[int, type[Error]] = {
    1: Cancelled,
    3: InvalidArgument,
    4: DeadlineExceeded,
    5: NotFound,
    7: PermissionDenied,
    8: ResourceExhausted,
    9: FailedPrecondition,
    11: OutOfRange,
    14: Unavailable,
    16: Unauthenticated,
}


def from_status(code: int, message: bytes) -> Error:
    return _BY_CODE.get(code, Error)(message.decode(errors="replace"))
