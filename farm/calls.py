"""One line in the diagnostic log for each call to a cloud and each SSH connection.

It has names and codes only. Messages, headers and bodies may hold secrets.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_log = logging.getLogger(__name__)
_AWS_NAMES = ("Bucket", "Key", "Prefix", "InstanceId", "InstanceIds", "InstanceType", "ImageId", "ImageIds")


@dataclass
class Call:
    operation: str
    resource: str
    outcome: str = ""
    request: str = ""
    started: float = field(default_factory=time.monotonic)

    def log(self, outcome: str) -> None:
        taken, request = time.monotonic() - self.started, self.request and f", request {self.request}"
        _log.info("%s %s: %s in %.3f s%s", self.operation, self.resource or "*", outcome, taken, request)


@contextmanager
def logged(operation: str, resource: str) -> Iterator[Call]:
    """The block may say more exactly how the call ended."""
    call = Call(operation, resource)
    try:
        yield call
    except BaseException as error:
        call.log(call.outcome or type(error).__name__)
        raise
    call.log(call.outcome or "ok")


def log_aws_calls(client: Any) -> None:
    def begin(params: dict[str, Any], model: Any, context: dict[str, Any], **_: object) -> None:
        resource = " ".join(str(params[name]) for name in _AWS_NAMES if name in params)
        context[__name__] = Call(f"{model.service_model.service_id} {model.name}", resource)

    def end(context: dict[str, Any], parsed: Any = None, exception: object = None, **_: object) -> None:
        call, reply = context[__name__], parsed or {}
        call.request = reply.get("ResponseMetadata", {}).get("RequestId", "")
        call.log(type(exception).__name__ if exception else reply.get("Error", {}).get("Code", "ok"))

    for event, handler in (("before-parameter-build", begin), ("after-call", end), ("after-call-error", end)):
        client.meta.events.register(event, handler)
