"""Signs in as the AWS command would for the user's variables, which are not this process's."""

import logging
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

# Each of these gives credentials without any file.
VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_FROM_THE_USER = "profile", "region", "config_file", "credentials_file", "ca_bundle"

logging.getLogger("botocore").setLevel(logging.WARNING)


class NoCredentials(Exception):
    pass


def endpoint(environ: Mapping[str, str], service: str) -> str | None:
    names = f"AWS_ENDPOINT_URL_{service.upper().replace('-', '_')}", "AWS_ENDPOINT_URL"
    return next(filter(None, map(environ.get, names)), None)


def sign_in(
    environ: Mapping[str, str], profile: str | None, *, sts: str | None, instance_role: bool
) -> Any:
    """A boto3 session. It blocks, and asks the metadata address only for an `instance_role`."""
    import boto3
    import botocore.session
    from botocore import configprovider, credentials

    core = botocore.session.Session()
    core.register_component("data_loader", _loader())
    chains = configprovider.ConfigChainFactory(core, environ)
    for name in _FROM_THE_USER:
        key, variables, default, _ = configprovider.BOTOCORE_DEFAUT_SESSION_VARIABLES[name]
        variables = ["AWS_REGION", variables] if name == "region" else variables
        chain = chains.create_config_chain(name, variables, key, default)
        core.get_component("config_store").set_config_provider(name, chain)
    if profile:
        core.set_config_variable("profile", profile)
    resolver = core.get_component("credential_provider")
    theirs = [credentials.EnvProvider(environ), credentials.ContainerProvider(environ)]
    if environ.get("AWS_WEB_IDENTITY_TOKEN_FILE") and not profile:
        theirs.append(_web_identity(core, environ, sts))
    if folder := environ.get("AWS_LOGIN_CACHE_DIRECTORY"):
        saved = credentials.JSONFileCache(str(Path(folder).expanduser()))
        config, chosen = lambda: core.full_config, core.profile or "default"
        theirs.append(credentials.LoginProvider(config, core.create_client, chosen, saved))
    by_method = {source.METHOD: source for source in theirs}
    resolver.providers = [by_method.get(each.METHOD, each) for each in resolver.providers]
    is_forbidden = environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if is_forbidden or not instance_role:
        resolver.remove("iam-role")
    if core.get_credentials() is None:
        raise NoCredentials(f"no credentials in profile {core.profile or 'default'}")
    return boto3.Session(botocore_session=core)


@cache
def _loader() -> Any:
    """EC2's model takes a third of a second to read, so all sessions share one copy."""
    import botocore.loaders

    return botocore.loaders.create_loader()


def _web_identity(core: Any, environ: Mapping[str, str], sts: str | None) -> Any:
    """botocore would read this process's variables, so the user's go in as a profile."""
    from botocore import credentials

    keys = "web_identity_token_file", "role_arn", "role_session_name"
    profile = {key: environ.get(f"AWS_{key.upper()}") for key in keys}
    return credentials.AssumeRoleWithWebIdentityProvider(
        load_config=lambda: {"profiles": {"variables": profile}},
        client_creator=partial(core.create_client, endpoint_url=sts),
        profile_name="variables",
        disable_env_vars=True,
    )
