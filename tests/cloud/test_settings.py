"""Mistakes in a pool's table are found before any cloud is asked."""

import pytest

from farm.config.settings import load_settings
from farm.errors import InputError

EC2 = {
    "kind": '"ec2"',
    "region": '"eu-west-1"',
    "subnets": '"subnet-1"',
    "security_groups": '"sg-1"',
    "machine_types": '"c7i.large"',
    "image": '"self/base-*"',
}
GCE = {
    "kind": '"gce"',
    "project": '"wheels"',
    "zones": '"europe-west4-a"',
    "machine_types": '"n2-standard-2"',
    "image": '"projects/wheels/global/images/base"',
}


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (EC2 | {"subnets": "[]"}, "subnets: This cannot be empty"),
        (EC2 | {"image": '"debian-12"'}, "ssm:/PARAMETER"),
        (EC2 | {"tags": '{ wheelfarm-expires = "9" }'}, "how the farm finds its machines"),
        (EC2 | {"endpoint": '"https://me:secret@127.0.0.1"'}, "endpoint: This is not a usable address"),
        (EC2 | {"spot": "true", "on_demand_fallback": "true", "hourly_price": "1"}, "Add on_demand_price"),
        (GCE | {"zones": '"europe-west4"'}, "Write a zone"),
        (GCE | {"lifetime": '"200d"'}, "lifetime: Give a time between"),
        (GCE | {"tags": '{ version = "2.10.0" }'}, "lower-case letters"),
        (GCE | {"machine_type": '"n2-standard-2"'}, "Did you mean 'machine_types'?"),
    ],
)
def test_a_mistake_is_named_with_its_cure(tmp_path, table, said):
    path = tmp_path / "config.toml"
    path.write_text("[pools.cloud]\n" + "".join(f"{key} = {value}\n" for key, value in table.items()))
    with pytest.raises(InputError, match=r"config\.toml.*pools\.cloud") as caught:
        load_settings(path)
    assert said in str(caught.value)
    assert "secret" not in str(caught.value)
