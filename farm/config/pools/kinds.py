"""Every kind of pool that a config may have."""

from typing import Annotated

from pydantic import Field

from farm.config.pools.cloud import Ec2PoolConfig, GcePoolConfig
from farm.config.pools.kubernetes import KubernetesPoolConfig
from farm.config.pools.local import LocalPoolConfig
from farm.config.pools.ssh import SshPoolConfig

PoolConfig = Annotated[
    LocalPoolConfig | SshPoolConfig | Ec2PoolConfig | GcePoolConfig | KubernetesPoolConfig,
    Field(discriminator="kind"),
]
