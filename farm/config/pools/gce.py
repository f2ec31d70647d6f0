"""A pool of Google Compute Engine instances."""

from typing import Annotated, Literal

from pydantic import Field

from farm.config.pools.base import Count
from farm.config.pools.cloud import CloudPoolTable, NotOurs, some
from farm.model.fields import matching, one_or_many

_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_Name = Annotated[str, matching(_NAME, "Use lower-case letters, digits and '-'.")]
_Link = Annotated[str, matching(r"[a-z][-a-z0-9/.:]*", "Give its name, or its path from 'projects/' on.")]
_Image = Annotated[
    str,
    matching(
        rf"projects/[-a-z0-9.:]+/global/images/(family/)?{_NAME}",
        'Write "projects/PROJECT/global/images/NAME" or "projects/PROJECT/global/images/family/FAMILY".',
    ),
]
_Zones = some(r"[a-z]+-[a-z0-9]+-[a-z0-9]+", 'Write a zone such as "us-central1-a".')
_NetworkTags = one_or_many(_Name)
_LABEL = "Use up to 63 lower-case letters, digits, '_' and '-'."
_LabelKey = Annotated[str, matching(r"[a-z][a-z0-9_-]{0,62}", _LABEL)]
_LabelValue = Annotated[str, matching(r"[a-z0-9_-]{0,63}", _LABEL)]


class GcePoolConfig(CloudPoolTable):
    """Google Compute Engine instances, started when there is work."""

    kind: Literal["gce"]
    project: Annotated[str, matching(r"[a-z][-a-z0-9.:]*", "Give the project's id.")]
    zones: _Zones  # type: ignore[valid-type]
    """In order of preference."""
    image: _Image
    """`projects/PROJECT/global/images/NAME`, or `.../images/family/FAMILY` for the newest."""
    network: _Link = "default"
    subnetwork: _Link | None = None
    """It takes the place of `network`. A bare name is looked for in each zone's region."""
    network_tags: _NetworkTags = []  # type: ignore[valid-type]
    """Those by which a firewall rule admits SSH from the controller."""
    disk_type: _Name | None = None
    """Such as `pd-ssd`. By default the one that goes with the machine type."""
    gpu_type: _Name | None = None
    """A GPU to attach, such as `nvidia-tesla-t4`, for types that come with none."""
    gpu_count: Count = 1
    tags: Annotated[dict[_LabelKey, _LabelValue], Field(max_length=40), NotOurs] = {}
    """Further labels for instances and their disks."""
