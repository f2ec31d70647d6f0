"""A key changes with everything that can change the bytes, and with nothing else."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from types import UnionType
from typing import get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.model.job import Job, Limits, Step

WORDS = st.text('ab ,"', max_size=2)
# Every other field, also one that is added later, must be in the key.
IN_NO_KEY = {(Job, "limits"): Limits(1, 1), (Step, "name"): "step", (Job, "runner"): "shipped"}


def inputs(kind):
    return [field for field in fields(kind) if (kind, field.name) not in IN_NO_KEY]


def values(kind):
    if is_dataclass(kind):
        fixed = {name: st.just(value) for (owner, name), value in IN_NO_KEY.items() if owner is kind}
        return st.builds(kind, **fixed, **{field.name: values(field.type) for field in inputs(kind)})
    if get_origin(kind) is tuple:
        return st.lists(values(get_args(kind)[0]), max_size=2).map(tuple)
    if get_origin(kind) is Mapping:
        return st.dictionaries(*map(values, get_args(kind)), max_size=2)
    if get_origin(kind) is UnionType:
        return st.one_of(*map(values, get_args(kind)))
    return WORDS if kind is str else st.from_type(kind)


@pytest.mark.parametrize("field", inputs(Job), ids=lambda field: field.name)
@given(values(Job), st.data())
def test_keys_differ_exactly_when_a_field_does_and_say_so(field, job, data):
    changed = replace(job, **{field.name: data.draw(values(field.type))})
    assert (changed.key == job.key) == (changed == job)
    assert len(changed.changed_parts(job.key_parts)) == (changed != job)


@pytest.mark.parametrize("field", inputs(Step), ids=lambda field: field.name)
@given(values(Job), values(Step), st.data())
def test_so_do_they_with_a_field_of_a_step(field, job, step, data):
    other = replace(step, **{field.name: data.draw(values(field.type))})
    assert (replace(job, steps=(step,)).key == replace(job, steps=(other,)).key) == (step == other)


@given(values(Job))
def test_the_whole_runner_is_in_the_key_only_where_no_part_of_it_is_named(job):
    assert (replace(job, runner="another").key == job.key) == bool(job.runner_key)


@given(values(Job))
def test_limits_and_the_order_of_variables_are_in_no_key(job):
    assert replace(job, limits=Limits(9, 9, 2, 2), env=dict(reversed(job.env.items()))).key == job.key
