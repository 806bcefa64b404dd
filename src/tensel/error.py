"""The errors Tensel raises. Each class says whose fault it is."""

__all__ = [
    "AllocationError",
    "ArgumentError",
    "DiagnosticError",
    "InternalError",
    "ModelError",
    "ScheduleError",
    "TVMError",
    "TenselError",
    "UnsupportedError",
]


class TenselError(RuntimeError):
    """The base of every error that Tensel raises."""


class ModelError(TenselError, ValueError, TypeError):
    """The model or program is invalid."""


class ArgumentError(TenselError, ValueError, TypeError):
    """The arguments of a call, or the options of a compilation, are invalid."""

    # Whether code for a GPU has raised it after looking at elements, and not only at sizes.
    _depends_on_data = False


class UnsupportedError(TenselError, NotImplementedError):
    """The model is valid, but uses something that Tensel cannot compile."""


class ScheduleError(TenselError):
    """A schedule primitive does not apply, or would change the result."""


class AllocationError(TenselError, MemoryError):
    """A call needs more memory than the system gives."""


class DiagnosticError(ModelError):
    """A script is invalid. The message shows the line, with a caret."""


class FailedAssertion(TenselError, AssertionError):
    """The condition of an `assert_op` does not hold."""


class WrongVariant(ArgumentError):
    """A guard of specialised code failed, so another variant is needed. It saw `values`."""

    values: tuple[int, ...] = ()


class InternalError(TenselError):
    """A bug in Tensel."""


TVMError = TenselError
