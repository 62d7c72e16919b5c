"""A managed disk's life, through the provider."""

from tests.infra.clouds.calling import finished, mount_of, placed_volume


async def placed(driver, name="My.Data", region="eastus", **terms):
    return await placed_volume(driver.provider, name, region, **{"size": 10} | terms)


async def settled_mount_of(driver, request):
    if not request.terms.use_existing:
        await driver.provider.create_volume(request)
    driver.cloud.settle()
    return await mount_of(driver.provider, request)


async def delete(driver, mount):
    await driver.remove_all()
    await finished(lambda: driver.provider.delete_volume(mount.volume))
    driver.cloud.settle()
    assert await driver.provider.find_volume(mount.volume) is None
