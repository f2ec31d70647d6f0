"""Every kind of pool that a config may have."""

from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from operator import or_
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from farm.spec.pools import LocalPoolConfig

if TYPE_CHECKING:
    PoolConfig = LocalPoolConfig
else:
    _names = {"ssh": "Ssh", "ec2": "Ec2", "gce": "Gce", "kubernetes": "Kubernetes"}
    _kinds = [
        getattr(import_module(f"farm.spec.{kind}_pool"), f"{name}PoolConfig")
        for kind, name in _names.items()
        if find_spec(f"farm.spec.{kind}_pool")
    ]
    PoolConfig = Annotated[reduce(or_, _kinds, LocalPoolConfig), Field(discriminator="kind")]
