from textwrap import dedent

import pytest

from skybus_shared.spec import Overrides, SpecError, load


@pytest.fixture
def read():
    def read(text, **flags):
        return load(dedent(text).lstrip("\n"), Overrides(**flags), filename="task.yaml")

    return read


@pytest.fixture
def read_task(read):
    def read_task(text, **flags):
        [task] = read(text, **flags).workload.tasks
        return task

    return read_task


@pytest.fixture
def refusal(read):
    def refusal(text, **flags):
        with pytest.raises(SpecError) as caught:
            read(text, **flags)
        return str(caught.value)

    return refusal
