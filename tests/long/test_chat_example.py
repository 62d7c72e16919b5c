"""examples/chat/ with its real model, by its README. Only this test fetches from a model hub."""

import json
import os
from unittest import mock

import pytest

from skybus import _standalone
from skybus_shared.environment import HOST_VARIABLES, select
from skybus_shared.home import Home
from tests.manual import reader
from tests.manual.pages import page


@pytest.mark.skipif(
    not os.environ.get("SKYBUS_TEST_DOWNLOADS"),
    reason="it installs PyTorch and fetches a model: set SKYBUS_TEST_DOWNLOADS=1",
)
@pytest.mark.timeout(1800)
def test_the_model_streams_a_reply(tmp_path):
    hub = "".join(f" --env {name}" for name in select(os.environ, ["HF_*"]))
    environ = select(os.environ, [*HOST_VARIABLES, "HF_*"]) | reader.environment(tmp_path)
    blocks = page("examples/chat/README.md").blocks
    with mock.patch.dict(os.environ, environ, clear=True):
        try:
            [output] = reader.follow(blocks, tmp_path, [("--wait", f"--wait{hub}")])
        finally:
            try:
                reader.take_down_everything()
            finally:
                _standalone.stop(Home(tmp_path / ".skybus"))
    *chunks, last = (line[6:] for line in output.splitlines() if line.startswith("data: "))
    reply = "".join(json.loads(c)["choices"][0]["delta"].get("content", "") for c in chunks)
    assert last == "[DONE]"
    assert len(chunks) > 5
    assert "blue" in reply.lower()
