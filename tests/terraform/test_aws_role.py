"""The role that terraform/aws made, against the requests that the product really sends.

moto enforces no resources or conditions, so they are judged here, by the rules of AWS's Service
Authorization Reference.
"""

import time
import tomllib
from fnmatch import fnmatchcase

import pytest
from botocore.client import BaseClient

from farm.config.pools.cloud import Ec2PoolConfig
from farm.pools.cloud.api import Choice, Order
from farm.pools.cloud.ec2 import Ec2
from farm.sandboxes import labels
from tests.terraform.calls import aws_calls
from tests.terraform.module import REGION

pytestmark = pytest.mark.terraform

EC2 = f"arn:aws:ec2:{REGION}:123456789012"
# Only S3 has actions that are not named after the calls.
S3_ACTIONS = {
    "ListObjectsV2": ("ListBucket",),
    "HeadObject": ("GetObject",),
    "DeleteObjects": ("DeleteObject",),
    **dict.fromkeys(["CopyObject", "UploadPartCopy"], ("GetObject", "PutObject")),
    **dict.fromkeys(["CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"], ("PutObject",)),
}


def listed(value):
    return value if isinstance(value, list) else [value]


def actions_of(service, call):
    return [f"{service}:{action}" for action in (S3_ACTIONS if service == "s3" else {}).get(call, [call])]


class Policy:
    def __init__(self, statements):
        assert all(set(each) <= {"Sid", "Effect", "Action", "Resource", "Condition"} for each in statements)
        assert {each["Effect"] for each in statements} == {"Allow"}
        self.statements = statements

    def allows(self, action, resource, context=None):
        context = {"aws:RequestedRegion": REGION} | (context or {})
        tests = {
            "StringEquals": lambda key, values: context.get(key) in values,
            "Null": lambda key, values: values == [str(key not in context).lower()],
        }
        return any(
            action in listed(each["Action"])
            and any(fnmatchcase(resource, pattern) for pattern in listed(each["Resource"]))
            and all(
                tests[test](key, listed(values))
                for test, keys in each.get("Condition", {}).items()
                for key, values in keys.items()
            )
            for each in self.statements
        )


@pytest.fixture
def policy(applied, aws):
    iam, role = aws("iam"), applied.output("controller_role").rpartition("/")[2]
    assert iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"] == []
    (name,) = iam.list_role_policies(RoleName=role)["PolicyNames"]
    return Policy(iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]["Statement"])


@pytest.fixture
def config(applied):
    return tomllib.loads(applied.output("config"))


def test_the_role_has_each_action_that_the_code_needs_and_no_other(policy):
    needed = {action for call in aws_calls() for action in actions_of(*call)}
    assert {"s3:PutObject", "ec2:RunInstances", "ec2:CreateImage", "ssm:GetParameter"} <= needed
    granted = {action for each in policy.statements for action in listed(each["Action"])}
    # Docker, not the code, talks to the registry. EC2 checks the other two within a launch.
    implied = {action for action in granted if action.startswith("ecr:")}
    assert granted == needed | implied | {"ec2:CreateTags", "iam:CreateServiceLinkedRole"}


def test_it_allows_the_stores_calls_on_its_bucket_alone(policy, config):
    bucket = config["store"]["url"].replace("s3://", "arn:aws:s3:::")
    for action in {action for call in aws_calls() if call[0] == "s3" for action in actions_of(*call)}:
        key = "" if action == "s3:ListBucket" else "/runs/a/run.json"
        assert policy.allows(action, bucket + key), action
        assert not policy.allows(action, f"{bucket}-other{key}"), action


def checks_of(call, request, tags_of):
    """Each action, resource and context that EC2 checks for a request."""
    tagged = {
        each["ResourceType"]: {f"aws:RequestTag/{tag['Key']}": tag["Value"] for tag in each["Tags"]}
        for each in request.get("TagSpecifications", [])
    }
    resources = {}
    if call.startswith("Describe"):
        resources["*"] = {}
    for instance in request.get("InstanceIds") or listed(request.get("InstanceId", [])):
        if not call.startswith("Describe"):
            known = {f"aws:ResourceTag/{key}": value for key, value in tags_of[instance].items()}
            resources[f"{EC2}:instance/{instance}"] = known
    made = {"RunInstances": ["instance", "volume", "network-interface"], "CreateImage": ["image", "snapshot"]}
    for kind in {*made.get(call, []), *tagged}:
        owner = f"arn:aws:ec2:{REGION}:" if kind in made["CreateImage"] else EC2
        resources[f"{owner}:{kind}/new"] = tagged.get(kind, {})
        if kind in tagged:
            yield "ec2:CreateTags", f"{owner}:{kind}/new", tagged[kind] | {"ec2:CreateAction": call}
    if call == "RunInstances":
        assert "IamInstanceProfile" not in request
        (network,) = request["NetworkInterfaces"]
        resources[f"arn:aws:ec2:{REGION}::image/{request['ImageId']}"] = {}
        resources[f"{EC2}:subnet/{network['SubnetId']}"] = {}
        resources |= {f"{EC2}:security-group/{group}": {} for group in network["Groups"]}
    assert resources, f"nothing is known about {call}"
    yield from ((f"ec2:{call}", resource, context) for resource, context in resources.items())


def test_it_allows_each_request_of_a_machines_life_and_of_a_bake(policy, config, monkeypatch):
    sent, send = [], BaseClient._make_api_call

    def record(client, call, request):
        sent.append((call, request))
        # moto cannot tag an image's snapshots.
        return send(client, call, request | {"TagSpecifications": []} if call == "CreateImage" else request)

    monkeypatch.setattr(BaseClient, "_make_api_call", record)
    pool = Ec2PoolConfig.model_validate(config["pools"]["linux"])
    cloud, tags_of = Ec2(pool, "pools.linux"), {}
    for number, subnet in enumerate(pool.subnets):
        name, deadline = f"farm-run-m{number}", int(time.time()) + 60
        tags = labels.labels("run", name, deadline)
        choice = Choice(pool.machine_types[0], subnet, spot=number % 2 == 0)
        order = Order(name, choice, cloud.resolve_image(), tags, "", deadline)
        cloud.check(order)
        handle = cloud.launch(order)
        tags_of[handle.id] = cloud.look(handle).tags
        cloud.console(handle)
        assert cloud.image_is_ready(cloud.make_image(handle, name, {"baked": "yes"}))
        assert [vm.handle for vm in cloud.tagged()] == [handle]
        assert cloud.delete(handle)

    assert {call for call, _ in sent} == {call for service, call in aws_calls() if service == "ec2"}
    checks = [check for call, request in sent for check in checks_of(call, request, tags_of)]
    assert [check for check in checks if not policy.allows(*check)] == []
    assert policy.allows("ssm:GetParameter", f"arn:aws:ssm:{REGION}::parameter/aws/service/debian/release")


@pytest.mark.parametrize(
    ("action", "resource"),
    [
        ("ec2:TerminateInstances", f"{EC2}:instance/i-other"),
        ("ec2:GetConsoleOutput", f"{EC2}:instance/i-other"),
        ("ec2:CreateImage", f"{EC2}:instance/i-other"),
        ("ec2:CreateTags", f"{EC2}:instance/i-other"),
        ("ec2:RunInstances", f"{EC2}:instance/untagged"),
        ("ec2:RunInstances", f"{EC2}:subnet/subnet-other"),
        ("ec2:RunInstances", f"{EC2}:security-group/sg-other"),
        ("ssm:GetParameter", f"arn:aws:ssm:{REGION}:123456789012:parameter/database/password"),
    ],
)
def test_it_keeps_away_from_what_is_not_the_farms(policy, action, resource):
    assert not policy.allows(action, resource)
