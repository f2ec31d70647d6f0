"""Amazon EC2. Every call that the pool makes to AWS is in this file."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from farm.calls import log_aws_calls
from farm.config.pools.cloud import Ec2PoolConfig
from farm.errors import FarmError, InfrastructureError, InputError, Refused
from farm.platforms import SYSTEMS
from farm.pools.base import PoolContext
from farm.pools.cloud.api import Busy, Handle, NoCapacity, NoImage, Order, Unanswered, Vm
from farm.pools.cloud.pool import CloudPool
from farm.sandboxes import labels

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import FilterTypeDef, ImageTypeDef, InstanceTypeDef

_CAPACITY = {
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientVolumeCapacity",
    "UnfulfillableCapacity",
    "Unsupported",
    "SpotMaxPriceTooLow",
}
_THROTTLED = {"RequestLimitExceeded", "EC2ThrottledException", "Throttling", "ThrottlingException"}
_CREDENTIALS = {"AuthFailure", "ExpiredToken", "InvalidClientTokenId", "SignatureDoesNotMatch"}
_CREDENTIALS |= {"RequestExpired", "UnrecognizedClientException", "ExpiredTokenException"}
_FORBIDDEN = {
    "UnauthorizedOperation",
    "AccessDeniedException",
    "OptInRequired",
    "PendingVerification",
    "Blocked",
}
_NOT_FOUND = "InvalidInstanceID.NotFound"
_NOT_DELETED: "FilterTypeDef" = {
    "Name": "instance-state-name",
    "Values": ["pending", "running", "stopping", "stopped"],
}


def open_pool(config: Ec2PoolConfig, context: PoolContext) -> CloudPool:
    return CloudPool(config, Ec2(config, context.describe()), context)


class Ec2:
    kind = "ec2"

    def __init__(self, config: Ec2PoolConfig, table: str) -> None:
        self._config, self._table = config, table
        self.place, self.zones = config.region, config.subnets
        self.image_moves = not config.image.startswith("ami-")
        self._clients: dict[str, Any] = {}
        self._connecting = threading.Lock()
        self._images: dict[str, ImageTypeDef] = {}

    def resolve_image(self) -> str:
        wanted = self._config.image
        if not self.image_moves:
            return wanted
        with self._explained():
            if wanted.startswith("ssm:"):
                return str(self._client("ssm").get_parameter(Name=wanted[4:])["Parameter"]["Value"])
            owner, _, pattern = wanted.partition("/")
            filters: list[FilterTypeDef] = [
                {"Name": "name", "Values": [pattern]},
                {"Name": "state", "Values": ["available"]},
                {"Name": "architecture", "Values": [self._config.machine.processor.ec2]},
            ]
            images = self._ec2.describe_images(Owners=[owner], Filters=filters)["Images"]
        if not images:
            raise InputError(f"{self._table}.image: {self.place} has no such image.", "Check owner and name.")
        return max(images, key=lambda image: image["CreationDate"])["ImageId"]

    def check(self, order: Order) -> None:
        request = self._request(order)
        with self._explained("DryRunOperation"):
            self._ec2.describe_subnets(SubnetIds=self._config.subnets)
            self._ec2.describe_security_groups(GroupIds=self._config.security_groups)
            self._ec2.run_instances(**request, DryRun=True)

    def launch(self, order: Order) -> Handle:
        request = self._request(order)
        with self._explained():
            (instance,) = self._ec2.run_instances(**request)["Instances"]
        return Handle(instance["InstanceId"])

    def look(self, handle: Handle) -> Vm | None:
        if not (instance := self._instance(handle)):
            return None
        code = instance.get("StateReason", {}).get("Code", "")
        if code in ("Server.InsufficientInstanceCapacity", "Client.VolumeLimitExceeded"):
            raise self._fault(code.partition(".")[2], instance["StateReason"]["Message"], 400)
        return self._vm(instance)

    def console(self, handle: Handle) -> str:
        # Only Nitro machines give their latest output. Others give a copy that is some minutes old.
        for latest in (True, False):
            with self._explained(_NOT_FOUND, "UnsupportedOperation"):
                return self._ec2.get_console_output(InstanceId=handle.id, Latest=latest).get("Output", "")
        return ""

    def find(self, name: str) -> list[Vm]:
        by_tag = self._list({"Name": f"tag:{labels.MACHINE}", "Values": [name]})
        return by_tag or self._list({"Name": "client-token", "Values": [f"{_digest(name)}-*"]})

    def tagged(self) -> list[Vm]:
        return self._list({"Name": "tag-key", "Values": [labels.RUN]})

    def delete(self, handle: Handle) -> bool:
        # To a role that may end only tagged instances, one that is not shown is forbidden rather than absent.
        if not (instance := self._instance(handle)):
            return False
        if instance["State"]["Name"] in ("shutting-down", "terminated"):
            return True
        with self._explained(_NOT_FOUND):
            self._ec2.terminate_instances(InstanceIds=[handle.id])
            return True
        return False

    def make_image(self, handle: Handle, name: str, tags: Mapping[str, str]) -> str:
        with self._explained():
            # This call takes no token, so the name has to tell whether it was made before.
            named: FilterTypeDef = {"Name": "name", "Values": [name]}
            for image in self._ec2.describe_images(Owners=["self"], Filters=[named])["Images"]:
                return image["ImageId"]
            marks = _tag_specifications(tags, "image", "snapshot")
            return self._ec2.create_image(InstanceId=handle.id, Name=name, TagSpecifications=marks)["ImageId"]

    def image_is_ready(self, image: str) -> bool:
        with self._explained("InvalidAMIID.NotFound"):
            for found in self._ec2.describe_images(ImageIds=[image])["Images"]:
                if found["State"] not in ("pending", "available"):
                    reason = found.get("StateReason", {}).get("Message", found["State"])
                    raise InfrastructureError(f"EC2 could not make {image}: {reason}.", "Bake again.")
                return found["State"] == "available"
        return False

    def _image(self, id: str) -> "ImageTypeDef":
        if id not in self._images:
            with self._explained("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable"):
                for found in self._ec2.describe_images(ImageIds=[id])["Images"]:
                    self._images[id] = found
        if not (image := self._images.get(id)):
            raise NoImage(self._table, f"{self.place} has no image {id}.")
        kind, platform = self._config.machine, image.get("Platform", "").lower()
        if (image["Architecture"], platform) != (kind.processor.ec2, kind.system.ec2_platform):
            system = {each.ec2_platform: each.title for each in SYSTEMS.values()}.get(platform, platform)
            problem = f"{self._table}.image: {id} is {system} on {image['Architecture']}."
            raise InputError(problem, f"Choose one for {kind.name}, or set platform.")
        return image

    def _request(self, order: Order) -> dict[str, Any]:
        config, choice = self._config, order.choice
        disk = {"VolumeSize": config.disk_gib, "VolumeType": "gp3", "DeleteOnTermination": True}
        network = {"DeviceIndex": 0, "SubnetId": choice.zone, "Groups": config.security_groups}
        tagged = ["instance", "volume", "network-interface"] + ["spot-instances-request"] * choice.spot
        request = {
            "ImageId": order.image,
            "InstanceType": choice.machine_type,
            "MinCount": 1,
            "MaxCount": 1,
            # One token in two zones would launch two machines, and with two types it would be refused.
            "ClientToken": f"{_digest(order.name)}-{_digest(order.variant)}",
            "TagSpecifications": _tag_specifications({"Name": order.name, **order.tags}, *tagged),
            "UserData": config.machine.system.ec2_user_data(order.boot_script, order.deadline),
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            "BlockDeviceMappings": [
                {"DeviceName": self._image(order.image)["RootDeviceName"], "Ebs": disk | {"Encrypted": True}}
            ],
            "NetworkInterfaces": [
                network
                | {"AssociatePublicIpAddress": config.address == "public", "DeleteOnTermination": True}
            ],
        }
        if choice.spot:
            options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
        return request

    def _instance(self, handle: Handle) -> "InstanceTypeDef | None":
        with self._explained(_NOT_FOUND):
            for reservation in self._ec2.describe_instances(InstanceIds=[handle.id])["Reservations"]:
                return next(iter(reservation["Instances"]), None)
        return None

    def _list(self, which: "FilterTypeDef") -> list[Vm]:
        with self._explained():
            pages = self._ec2.get_paginator("describe_instances").paginate(Filters=[which, _NOT_DELETED])
            return [self._vm(each) for page in pages for r in page["Reservations"] for each in r["Instances"]]

    def _vm(self, instance: "InstanceTypeDef") -> Vm:
        state, public = instance["State"]["Name"], self._config.address == "public"
        return Vm(
            Handle(instance["InstanceId"]),
            "starting" if state == "pending" else "running" if state == "running" else "ended",
            {tag["Key"]: tag["Value"] for tag in instance.get("Tags", ())},
            instance.get("PublicIpAddress") if public else instance.get("PrivateIpAddress"),
            instance.get("StateReason", {}).get("Message") or state,
        )

    @property
    def _ec2(self) -> "EC2Client":
        return self._client("ec2")  # type: ignore[no-any-return]

    def _client(self, service: str) -> Any:
        import boto3
        from botocore.config import Config

        with self._connecting:
            if service not in self._clients:
                session: Any = boto3.Session(profile_name=self._config.profile, region_name=self.place)
                # The pool repeats calls itself, since it has to know of each one that went unanswered.
                once = Config(
                    retries={"total_max_attempts": 1},
                    connect_timeout=10,
                    read_timeout=30,
                    max_pool_connections=64,
                )
                client = session.client(service, endpoint_url=self._config.endpoint, config=once)
                log_aws_calls(client)
                self._clients[service] = client
            return self._clients[service]

    @contextmanager
    def _explained(self, *tolerated: str) -> Iterator[None]:
        from botocore import exceptions
        from botocore.parsers import ResponseParserError

        try:
            yield
        except exceptions.ClientError as error:
            code, message = (error.response.get("Error", {}).get(key) or "" for key in ("Code", "Message"))
            if code not in tolerated:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                raise self._fault(str(code), str(message), status, error.operation_name) from error
        except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError) as error:
            raise Busy(f"Cannot reach EC2: {error}.", "Check the network, region and endpoint.") from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError, ResponseParserError) as error:
            raise Unanswered(f"EC2 did not answer: {error}", "Check the network.") from error
        except exceptions.BotoCoreError as error:
            raise self._no_credentials(str(error)) from error

    def _fault(self, code: str, message: str, status: int, call: str = "RunInstances") -> FarmError:
        said = f"{code}: {message.rstrip('.')}."
        if code in _CAPACITY:
            return NoCapacity(code)
        if code in _THROTTLED or status == 429:
            return Busy(f"EC2 keeps limiting the rate of calls. {said}", "Lower max_machines, or try later.")
        if status >= 500:
            return Unanswered(f"EC2 failed at {call}. {said}", "Try again.")
        if code.endswith("LimitExceeded") or code == "MaxSpotInstanceCountExceeded":
            advice = "Ask for more in AWS's Service Quotas, lower max_machines, or run `farm gc`."
            return Refused(f"{self._table}: A quota in {self.place} is spent. {said}", advice)
        if code in _CREDENTIALS:
            return self._no_credentials(said)
        if code in _FORBIDDEN:
            advice = "Use the role that terraform/aws makes, or give yours the same rights."
            return Refused(f"{self._table}: AWS does not allow {call}. {said}", advice)
        return Refused(f"{self._table}: AWS refuses {call}. {said}", "Check the pool's settings.")

    def _no_credentials(self, detail: str) -> Refused:
        return Refused(
            f"{self._table}: There are no usable AWS credentials. {detail.rstrip('.')}.",
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, run `aws sso login`, or name a profile.",
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:30]


def _tag_specifications(tags: Mapping[str, str], *resources: str) -> list[Any]:
    listed = [{"Key": key, "Value": value} for key, value in tags.items()]
    return [{"ResourceType": resource, "Tags": listed} for resource in resources]
