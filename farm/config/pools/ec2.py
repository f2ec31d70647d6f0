"""A pool of Amazon EC2 instances."""

from typing import Annotated, Literal

from pydantic import Field

from farm.config.pools.cloud import CloudPoolTable, NotOurs, some
from farm.model.fields import Text, matching

_Ami = Annotated[
    str,
    matching(
        r"ami-[0-9a-f]+|ssm:/\S+|(\d{12}|self|amazon)/.+",
        'Write "ami-ID", "ssm:/PARAMETER", or "OWNER/NAME" with * for the newest that matches.',
    ),
]
_Subnets = some(r"subnet-[0-9a-f]+", 'Write an id such as "subnet-0a1b2c3d".')
_Groups = some(r"sg-[0-9a-f]+", 'Write an id such as "sg-0a1b2c3d".')
_TagKey = Annotated[
    str, matching(r"(?!aws:|Name$)[\w .:/=+@-]{1,127}", "Use up to 127 letters, digits and _.:/=+@-")
]


class Ec2PoolConfig(CloudPoolTable):
    """Amazon EC2 instances, started when there is work."""

    kind: Literal["ec2"]
    region: Annotated[str, matching(r"[a-z]+(-[a-z0-9]+)+", 'Write a region such as "us-east-1".')]
    image: _Ami
    """`ami-ID`, `ssm:/PARAMETER`, or `OWNER/NAME` with `*` for the newest that matches."""
    subnets: _Subnets  # type: ignore[valid-type]
    """One for each zone, in order of preference."""
    security_groups: _Groups  # type: ignore[valid-type]
    """They must admit SSH from the controller."""
    profile: Text | None = None
    """The AWS profile whose credentials to use."""
    tags: Annotated[dict[_TagKey, Annotated[str, Field(max_length=256)]], Field(max_length=40), NotOurs] = {}
    """Further tags for instances and their disks."""
