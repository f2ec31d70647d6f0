"""A key changes with everything that can change the bytes, and with nothing else."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from farm.plan.job import Job, Limits, Step

WORDS = st.text('ab ,"', max_size=2)
LISTS = st.lists(WORDS, max_size=2).map(tuple)
JOBS = st.builds(
    Job,
    image=WORDS,
    runner=WORDS,
    python=st.just("python"),
    source=WORDS,
    requirements=LISTS,
    steps=st.lists(st.builds(Step, st.just("step"), LISTS, WORDS, WORDS), max_size=2).map(tuple),
    cwd=WORDS,
    env=st.dictionaries(WORDS, WORDS, max_size=2),
    limits=st.just(Limits(1, 1)),
    secrets=LISTS,
    wheels=st.dictionaries(WORDS, WORDS, max_size=1),
    bazel=st.none(),
)
INPUTS = ["image", "runner", "source", "requirements", "steps", "cwd", "env", "secrets", "wheels"]


@given(JOBS, JOBS, st.sampled_from(INPUTS))
def test_keys_differ_exactly_when_an_input_does_and_say_so(job, other, name):
    changed = replace(job, **{name: getattr(other, name)})
    assert (changed.key == job.key) == (changed == job)
    assert len(changed.changed_parts(job.key_parts)) == (changed != job)


@given(JOBS)
def test_limits_and_the_order_of_variables_are_in_no_key(job):
    assert replace(job, limits=Limits(9, 9, 2, 2), env=dict(reversed(job.env.items()))).key == job.key
