"""Every kind of pool that a config may have."""

from typing import Annotated

from pydantic import Field

from farm.spec.ec2_pool import Ec2PoolConfig
from farm.spec.gce_pool import GcePoolConfig
from farm.spec.kubernetes_pool import KubernetesPoolConfig
from farm.spec.local_pool import LocalPoolConfig
from farm.spec.ssh_pool import SshPoolConfig

PoolConfig = Annotated[
    LocalPoolConfig | SshPoolConfig | Ec2PoolConfig | GcePoolConfig | KubernetesPoolConfig,
    Field(discriminator="kind"),
]
