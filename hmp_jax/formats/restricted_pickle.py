"""Loading arrays from pickles, without importing or calling any global that they reference."""

import io
import pickle
from typing import Any

import numpy as np
from jaxtyping import Float


class _Stub:
    """Replaces every class and function in a pickle, and only records its arguments and state."""

    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_Stub":
        instance = super().__new__(cls)
        instance.arguments = arguments
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = _ignore


# The Python unpickler, because the C one allocates any size that a corrupt length field declares.
class _RestrictedUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Stub", (_Stub,), {})

    def _load_bytearray(self: Any) -> None:
        self.load_binbytes8()  # unlike the original, does not preallocate the declared length

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: _load_bytearray}


def load_restricted(content: bytes) -> Any:
    return _RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load()


def rebuild_array(record: _Stub) -> Float[np.ndarray, "..."]:
    """Rebuilds a floating-point array from the recorded arguments of NumPy's constructors."""
    if record.state is None:  # protocol 5
        content, dtype, shape, order = record.arguments
    else:
        _, shape, dtype, is_fortran_order, content = record.state
        order = "F" if is_fortran_order else "C"
    if isinstance(content, _Stub):  # Python 3 writes bytes as a call to `codecs.encode`
        content = content.arguments[0]
    if isinstance(content, str):
        content = content.encode("latin1")
    type_code = {"f4": "f4", "f8": "f8"}[dtype.arguments[0]]
    return np.frombuffer(content, dtype.state[1] + type_code).reshape(shape, order=order)
