"""Keys that older SkyPilot releases read, or that SkyPilot writes into the files it saves."""

from skybus_shared.spec.report import Report
from skybus_shared.spec.tree import Map

_INTERNAL = {
    *("_metadata", "_user_specified_yaml", "_cluster_config_overrides", "_docker_login_config"),
    *("_docker_username_for_runpod", "_is_image_managed", "_no_missing_accel_warnings"),
    *("_requires_fuse", "_is_sky_managed", "_bucket_sub_path", "_force_delete", "_store_region"),
}


def modernise(document: Map, report: Report) -> None:
    experimental = document.get("experimental")
    if (
        isinstance(experimental, Map)
        and experimental.keys() == {"config_overrides"}
        and document.get("config") is None
    ):
        mark = document.marks["experimental"]
        document.put("config", document.pop("experimental")["config_overrides"], mark)
        report.warn(mark, "experimental.config_overrides is read as 'config'")
    _drop_internal(document, report)
    if isinstance(resources := document.get("resources"), Map):
        document["resources"] = _drop_internal(resources.overlaid(), report)
    if isinstance(mounts := document.get("file_mounts"), Map):
        document["file_mounts"] = mounts = mounts.overlaid()
        for path, bucket in mounts.items():
            if isinstance(bucket, Map):
                mounts[path] = _drop_internal(bucket.overlaid(), report)


def _drop_internal(section: Map, report: Report) -> Map:
    for key in sorted(_INTERNAL & section.keys()):
        del section[key]
        report.warn(section.marks[key], f"'{key}' is internal to SkyPilot and has no effect")
    return section
