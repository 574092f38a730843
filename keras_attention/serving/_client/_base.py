"""What the blocking and the asynchronous client share: their arguments."""

import abc
from collections.abc import Mapping

import grpc

from keras_attention.errors import InputError
from keras_attention.serving._client._calls import Calls
from keras_attention.serving._client._channel import Endpoint
from keras_attention.serving._errors import ServingError


class BaseClient(abc.ABC):
    def __init__(
        self,
        address: str,
        model: str = "default",
        *,
        version: int | None = None,
        label: str | None = None,
        timeout: float | None = 60,
        retries: int = 4,
        batch_size: int = 64,
        credentials: grpc.ChannelCredentials | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> None:
        self._calls = Calls(
            address,
            model,
            version=version,
            label=label,
            timeout=timeout,
            retries=retries,
            batch_size=batch_size,
        )
        self._endpoint = Endpoint(address, credentials, headers or {})
        self._closed = False
        self._set_up()

    @abc.abstractmethod
    def _set_up(self) -> None: ...

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("this client is closed")


def closed_meanwhile() -> ServingError:
    return ServingError("the client was closed", grpc.StatusCode.CANCELLED)
