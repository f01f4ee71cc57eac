"""Hand a kernel's results to Python without running any Python code.

To return an array or a named tuple, numba calls a Python function that unpickles its class. A
signal that arrived during the kernel is handled there, and numba does not look for the exception:
Ctrl-C becomes a `SystemError`, or a crash. Here the class is a constant of the compiled function
instead, so the signal is handled after the call.
"""

from typing import Any

from numba.core.cpu import CPUContext
from numba.core.pythonapi import PythonAPI


class BoxingContext(CPUContext):
    """numba's target, with the results boxed as above."""

    def get_python_api(self, builder: Any) -> Any:
        return _Api(self, builder)


class _Api(PythonAPI):
    """Emits the calls to Python's C API of one function."""

    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self._constants: Any = None
        self._classes: dict[Any, type] = {}  # by the LLVM value that stands for each

    def get_env_manager(self, *arguments: Any) -> Any:
        self._constants = super().get_env_manager(*arguments)
        return self._constants

    def serialize_object(self, value: Any) -> Any:
        pickled = super().serialize_object(value)
        if isinstance(value, type) and self._constants is not None:
            self._classes[pickled] = value
        return pickled

    def unserialize(self, pickled: Any) -> Any:
        if pickled not in self._classes:
            return super().unserialize(pickled)
        loaded = self._constant(self._classes[pickled])
        self._classes[loaded] = self._classes[pickled]
        self.incref(loaded)
        return loaded

    def call(self, callee: Any, args: Any = None, kws: Any = None) -> Any:
        if not issubclass(self._classes.get(callee, object), tuple):
            return super().call(callee, args, kws)
        # A named tuple's own `__new__` is written in Python.
        return self.call_method(self._constant(tuple), "__new__", (callee, args))

    def _constant(self, value: Any) -> Any:
        return self._constants.read_const(self._constants.add_const(value))
