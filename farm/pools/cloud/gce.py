"""Google Compute Engine. Every call that the pool makes to Google is in this file."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from farm.calls import logged
from farm.config.pools.cloud import GcePoolConfig
from farm.errors import FarmError, InfrastructureError, Refused
from farm.pools.base import PoolContext
from farm.pools.cloud.api import Busy, Handle, NoCapacity, NoImage, Order, Throttled, Unanswered, Vm, poll
from farm.pools.cloud.pool import CloudPool
from farm.sandboxes import labels

_NAMES = ("zone", "instance", "operation", "image", "family")
_OPERATION_SECONDS = 900
_THROTTLED = {"rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady"}
_STATES: dict[str, Any] = {"PENDING": "starting", "PROVISIONING": "starting", "STAGING": "starting"}
_STATES["RUNNING"] = "running"


def open_pool(config: GcePoolConfig, context: PoolContext) -> CloudPool:
    return CloudPool(config, Gce(config, context.describe()), context)


class Gce:
    kind = "gce"

    def __init__(self, config: GcePoolConfig, table: str) -> None:
        self._config, self._table = config, table
        self.place = config.project
        self.zones: Sequence[str] = config.zones
        self.image_moves = "/images/family/" in config.image
        self._clients: dict[str, Any] = {}
        self._connecting = threading.Lock()

    def resolve_image(self) -> str:
        return self._image(self._config.image) if self.image_moves else self._config.image

    def check(self, order: Order) -> None:
        self._image(order.image)
        self.tagged()

    def launch(self, order: Order) -> Handle:
        zone = order.choice.zone
        request = {"project": self.place, "zone": zone, "instance_resource": self._instance(order)}
        request["request_id"] = _token(order.name, order.variant)
        # The plain `insert` would poll through a client of its own, which ignores the endpoint.
        operation = self._call("Instances", "insert_unary", request, 409)
        return Handle(order.name, zone, operation.name if operation else "")

    def look(self, handle: Handle) -> Vm | None:
        if (vm := self._get(handle)) and vm.state == "running":
            return vm
        # A launch that fails shows an instance for a while, in any state.
        if handle.operation and not self._is_done(handle.zone, handle.operation):
            return Vm(handle, "starting", {})
        return self._get(handle)

    def console(self, handle: Handle) -> str:
        output = self._call("Instances", "get_serial_port_output", self._about(handle), 404)
        return str(output.contents) if output else ""

    def find(self, name: str) -> list[Vm]:
        found = [self.look(Handle(name, zone)) for zone in self.zones]
        return [vm for vm in found if vm and vm.tags.get(labels.MACHINE) == name]

    def tagged(self) -> list[Vm]:
        request, found = {"project": self.place, "filter": f"labels.{labels.RUN}:*"}, list[Vm]()
        while True:
            page = self._call("Instances", "aggregated_list", request)
            found += [self._vm(instance) for zone in page.items.values() for instance in zone.instances]
            if not page.next_page_token:
                return found
            request["page_token"] = page.next_page_token

    def delete(self, handle: Handle) -> bool:
        if handle.operation and self._await(handle.zone, handle.operation):
            self._delete(handle)
            return True
        return self._delete(handle)

    def make_image(self, handle: Handle, name: str, tags: Mapping[str, str]) -> str:
        stopping = self._call("Instances", "stop_unary", self._about(handle))
        if fault := self._await(handle.zone, stopping.name):
            raise _without_token(fault)
        image = {"name": name, "labels": dict(tags)}
        image["source_disk"] = f"projects/{self.place}/zones/{handle.zone}/disks/{handle.id}"
        request = {"project": self.place, "image_resource": image, "request_id": _token(name, "image")}
        self._call("Images", "insert_unary", request, 409)
        return f"projects/{self.place}/global/images/{name}"

    def image_is_ready(self, image: str) -> bool:
        request = {"project": self.place, "image": image.rpartition("/")[2]}
        status = self._call("Images", "get", request).status
        if status not in ("PENDING", "READY"):
            raise InfrastructureError(f"Google could not make {image}: it is {status}.", "Bake again.")
        return bool(status == "READY")

    def _get(self, handle: Handle) -> Vm | None:
        instance = self._call("Instances", "get", self._about(handle), 404)
        return self._vm(instance) if instance else None

    def _delete(self, handle: Handle) -> bool:
        deleting = self._call("Instances", "delete_unary", self._about(handle), 404)
        fault = self._await(handle.zone, deleting.name) if deleting else None
        # It fails if the instance was preempted or deleted meanwhile, which is just as good.
        if fault and self.look(Handle(handle.id, handle.zone)):
            raise _without_token(fault)
        return deleting is not None

    def _image(self, path: str) -> str:
        project, name = path.split("/")[1], path.rpartition("/")[2]
        if "/images/family/" in path:
            image = self._call("Images", "get_from_family", {"project": project, "family": name}, 404)
        else:
            image = self._call("Images", "get", {"project": project, "image": name}, 404)
        if image is None:
            raise NoImage(self._table, f"There is no {path}.")
        return f"projects/{project}/global/images/{image.name}"

    def _instance(self, order: Order) -> dict[str, Any]:
        config, choice = self._config, order.choice
        zone, region = f"zones/{choice.zone}", choice.zone.rpartition("-")[0]
        disk = {"source_image": order.image, "disk_size_gb": config.disk_gib, "labels": dict(order.tags)}
        disk |= {"disk_type": f"{zone}/diskTypes/{config.disk_type}"} if config.disk_type else {}
        network: dict[str, Any] = (
            {"subnetwork": _path(config.subnetwork, f"regions/{region}/subnetworks")}
            if config.subnetwork
            else {"network": _path(config.network, "global/networks")}
        )
        network["access_configs"] = [{"type_": "ONE_TO_ONE_NAT"}] * (config.address == "public")
        script = config.machine.system.gce_script_key
        metadata = {script: order.boot_script, "block-project-ssh-keys": "TRUE", "enable-oslogin": "FALSE"}
        gpus = {"accelerator_type": f"{zone}/acceleratorTypes/{config.gpu_type}"}
        cannot_migrate = choice.spot or config.gpu or config.gpu_type
        return {
            "name": order.name,
            "machine_type": f"{zone}/machineTypes/{choice.machine_type}",
            "labels": dict(order.tags),
            "tags": {"items": config.network_tags},
            "disks": [{"boot": True, "auto_delete": True, "initialize_params": disk}],
            "network_interfaces": [network],
            "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
            "guest_accelerators": [gpus | {"accelerator_count": config.gpu_count}] if config.gpu_type else [],
            "scheduling": {
                "provisioning_model": "SPOT" if choice.spot else "STANDARD",
                "automatic_restart": False,
                **({"on_host_maintenance": "TERMINATE"} if cannot_migrate else {}),
                "max_run_duration": {"seconds": int(config.lifetime)},
                "instance_termination_action": "DELETE",
            },
        }

    def _about(self, handle: Handle) -> dict[str, str]:
        return {"project": self.place, "zone": handle.zone, "instance": handle.id}

    def _vm(self, instance: Any) -> Vm:
        network = instance.network_interfaces[0] if instance.network_interfaces else None
        public = network and next((access.nat_i_p for access in network.access_configs), None)
        return Vm(
            Handle(instance.name, instance.zone.rpartition("/")[2]),
            _STATES.get(instance.status, "ended"),
            dict(instance.labels),
            (public if self._config.address == "public" else network and network.network_i_p) or None,
            instance.status_message or instance.status.lower(),
        )

    def _outcome(self, zone: str, name: str) -> tuple[bool, FarmError | None]:
        """Whether the operation is done, and how it failed. Old ones are forgotten."""
        request = {"project": self.place, "zone": zone, "operation": name}
        if (operation := self._call("ZoneOperations", "get", request, 404)) is None:
            return True, None
        for error in operation.error.errors:
            return True, self._failure(error.code, error.message, operation.http_error_status_code)
        return operation.status.name == "DONE", None

    def _is_done(self, zone: str, name: str) -> bool:
        done, fault = self._outcome(zone, name)
        if fault:
            raise fault
        return done

    def _await(self, zone: str, name: str) -> FarmError | None:
        def done() -> tuple[bool, FarmError | None] | None:
            return outcome if (outcome := self._outcome(zone, name))[0] else None

        if outcome := poll(done, _OPERATION_SECONDS, 5):
            return outcome[1]
        raise InfrastructureError(f"Google has still not finished {name}.", "Try again.")

    def _client(self, service: str) -> Any:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import compute_v1

        endpoint = self._config.endpoint
        with self._connecting:
            if service not in self._clients:
                # Credentials never travel in the clear.
                plain = (endpoint or "").startswith("http://")
                self._clients[service] = getattr(compute_v1, f"{service}Client")(
                    credentials=AnonymousCredentials() if plain else None,  # type: ignore[no-untyped-call]
                    client_options={"api_endpoint": endpoint},
                )
            return self._clients[service]

    def _call(self, service: str, method: str, request: dict[str, Any], tolerated: int = 0) -> Any:
        """The reply, or None if it has the tolerated status."""
        import requests
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.compute_v1 import Operation
        from google.protobuf.json_format import ParseError

        resource = " ".join(request[name] for name in _NAMES if name in request) or self.place
        with logged(f"GCE {service}.{method}", resource) as call:
            call.request = request.get("request_id", "")
            try:
                # The pool repeats calls itself, since it has to know of each one that went unanswered.
                reply = getattr(self._client(service), method)(request, timeout=30, retry=None)
            except GoogleAPICallError as error:
                reason = next((each.get("reason", "") for each in error.errors if isinstance(each, dict)), "")
                call.outcome = reason or type(error).__name__
                if error.code == tolerated:
                    return None
                # The library puts the request's address in front.
                message = error.message.partition(": ")[2] or error.message
                raise self._fault(reason, message, error.code or 500) from error
            except (requests.RequestException, TransportError, ParseError) as error:
                call.outcome = type(error).__name__
                problem = f"Compute Engine did not answer ({call.outcome})."
                raise Unanswered(problem, "Check the network and the pool's endpoint.") from error
            except GoogleAuthError as error:
                call.outcome = type(error).__name__
                raise self._no_credentials(str(error).partition(". ")[0]) from error
            if isinstance(reply, Operation):
                call.request, call.outcome = reply.name, " ".join(each.code for each in reply.error.errors)
            return reply

    def _failure(self, code: str, message: str, status: int) -> FarmError:
        """An operation's. Its token would only bring the same one back, so this is never `Busy`."""
        if code == "RESOURCE_OPERATION_RATE_EXCEEDED" or status == 429:
            return Throttled(f"Compute Engine keeps putting operations off. {message}", "Lower max_machines.")
        if status >= 500:
            return NoCapacity(code)
        return self._fault(code, message, status)

    def _fault(self, reason: str, message: str, status: int) -> FarmError:
        said = f"{message.rstrip('.')}."
        absent = "does not exist in zone" in message or (
            "acceleratorTypes" in message and "not found" in message
        )
        if reason.startswith("ZONE_RESOURCE_POOL_EXHAUSTED") or reason == "IP_SPACE_EXHAUSTED" or absent:
            return NoCapacity(said if absent else reason)
        if reason in _THROTTLED or status == 429:
            return Busy(
                f"Compute Engine keeps putting calls off. {said}", "Lower max_machines, or try later."
            )
        if status >= 500:
            return Unanswered(f"Compute Engine failed. {said}", "Try again.")
        if reason in ("QUOTA_EXCEEDED", "quotaExceeded"):
            advice = "Ask for more on the project's Quotas page, lower max_machines, or run `farm gc`."
            return Refused(f"{self._table}: A quota of {self.place} is spent. {said}", advice)
        if status == 401:
            return self._no_credentials(said)
        if status == 403:
            advice = "Enable the Compute Engine API, and use the role that terraform/gcp makes."
            return Refused(f"{self._table}: Google does not allow this. {said}", advice)
        return Refused(f"{self._table}: Google refuses the call. {said}", "Check the pool's settings.")

    def _no_credentials(self, detail: str) -> Refused:
        return Refused(
            f"{self._table}: There are no usable Google credentials. {detail.rstrip('.')}.",
            "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
        )


def _without_token(fault: FarmError) -> FarmError:
    """The failure of an operation that, unlike a launch, can simply be asked for again."""
    if isinstance(fault, Throttled | NoCapacity):
        return Busy(f"Compute Engine keeps failing at the call. {fault.message}", "Try later.")
    return fault


def _token(name: str, purpose: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"wheelfarm:{name}/{purpose}"))


def _path(name: str, collection: str) -> str:
    return name if "/" in name else f"{collection}/{name}"
