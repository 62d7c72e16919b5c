"""What the `local` provider says of itself."""

import pytest

from skybus_provisioner.providers.local.provider import LocalProvider, LocalSettings
from skybus_provisioner.providers.protocol import ProviderContext


@pytest.mark.parametrize(("folder", "enabled"), [("a b", True), ("a:b", False)])
async def test_a_home_that_path_cannot_hold_is_refused(tmp_path, folder, enabled):
    context = ProviderContext(LocalSettings(gpus={}), {}, tmp_path / folder)
    status = await LocalProvider(context).check()
    assert status.enabled is enabled
    assert ("':'" in status.detail) is not enabled
