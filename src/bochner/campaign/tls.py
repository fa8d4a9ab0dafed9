"""TLS sockets whose failures stay their own.

When a peer resets a connection, CPython leaves the error in OpenSSL's queue for the thread. Every other connection of
that thread then fails with it (https://github.com/python/cpython/issues/148594). In a Dask scheduler, one job that ends
would cut off all the workers.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import wraps


def _clearing[**P, T](operation: Callable[P, T]) -> Callable[P, T]:
    @wraps(operation)
    def cleared(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return operation(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # Python has no call that empties the queue, but this failure does
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return cleared


class IsolatedSocket(ssl.SSLSocket):
    read = _clearing(ssl.SSLSocket.read)
    send = _clearing(ssl.SSLSocket.send)
    do_handshake = _clearing(ssl.SSLSocket.do_handshake)
