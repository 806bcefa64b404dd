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


class UnsupportedError(TenselError, NotImplementedError):
    """The model is valid, but uses something that Tensel cannot compile."""


class ScheduleError(TenselError):
    """A schedule step does not apply, or would change the result."""


class AllocationError(TenselError, MemoryError):
    """A call needs more memory than the system gives."""


class DiagnosticError(ModelError):
    """A script is invalid. The message shows the line, with a caret."""


class FailedAssertion(TenselError, AssertionError):
    """The condition of an `assert_op` does not hold."""


class WrongVariant(ArgumentError):
    """Specialised code met arguments that need another variant. `values` are what a guard saw."""

    values: tuple[int, ...] = ()


class InternalError(TenselError):
    """A bug in Tensel."""


TVMError = TenselError
