"""The installed providers, built from the settings and environment of this moment."""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any

from pydantic import ConfigDict, create_model

from skybus_provisioner.providers.protocol import (
    Provider,
    ProviderContext,
    ProviderError,
    SupportsAudit,
    SupportsClose,
    SupportsSurvey,
)
from skybus_shared.contracts.placement import Concern, ProviderStatus
from skybus_shared.runtime.config import Config, LiveFile, live_config
from skybus_shared.runtime.settings import Settings
from skybus_shared.runtime.waiting import woken

log = logging.getLogger(__name__)
_CHECK_SECONDS = 4
_SURVEY_SECONDS = 12
_AUDIT_SECONDS = 18
_LATELY_SECONDS = 600


class _WholeConfig(Config):
    model_config = ConfigDict(extra="forbid")


class Providers:
    def __init__(self, settings: Settings) -> None:
        self._home = settings.home
        self._classes: dict[str, type[Provider]] = {
            point.name: point.load() for point in entry_points(group="skybus.providers")
        }
        self.installed = list(self._classes)
        sections: dict[str, Any] = {
            name: (provider.settings_model | None, None) for name, provider in self._classes.items()
        }
        model = create_model("Config", __base__=_WholeConfig, **sections)
        self.config = live_config(settings.home.config_file, model)
        self._environ: LiveFile[dict[str, str]] = LiveFile(
            settings.home.environment_file,
            lambda content: json.loads(content) if content else dict(settings.environ),
        )
        self._built: dict[str, tuple[ProviderContext, Provider]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._changed: set[str] = set()
        self._has_changed = asyncio.Event()
        self._checked: tuple[object, list[ProviderStatus]] | None = None

    def get(self, name: str) -> Provider:
        if name not in self._classes:
            raise ProviderError(f"the {name} provider is not installed on this server")
        provider = self._classes[name]
        section = getattr(self.config.last_good(), name) or provider.settings_model()
        environ, folder = self._environ.last_good(), self._home.providers / name
        beside = self._home.config_file.parent
        context = ProviderContext(section, environ, folder, beside, self._notify)
        built_with, old = self._built.get(name, (None, None))
        if built_with != context:
            self._built[name] = (context, provider(context))
            if isinstance(old, SupportsClose):
                self._closing.add(closing := asyncio.create_task(old.close()))
                closing.add_done_callback(self._closing.discard)
        return self._built[name][1]

    async def changed_keys(self) -> set[str]:
        """Waits until a provider has news of some nodes."""
        await woken(self._has_changed, None)
        keys, self._changed = self._changed, set()
        return keys

    async def check(
        self,
        concerns: Sequence[Concern] = (),
        *,
        strict: bool = True,
        afresh: bool = False,
        audit: bool = False,
    ) -> list[ProviderStatus]:
        if strict:
            self.config.current()
        checks = (self._check_one(name, concerns, afresh, audit) for name in sorted(self._classes))
        return await asyncio.gather(*checks)

    async def lately(self) -> list[ProviderStatus]:
        """For chores, which should not ask every cloud about its credentials each time."""
        stamp = (
            self.config.last_good(),
            self._environ.last_good(),
            time.monotonic() // _LATELY_SECONDS,
        )
        if self._checked is None or self._checked[0] != stamp:
            self._checked = stamp, await self.check(strict=False)
        return self._checked[1]

    def _notify(self, key: str) -> None:
        self._changed.add(key)
        self._has_changed.set()

    async def _check_one(
        self, name: str, concerns: Sequence[Concern], afresh: bool, audit: bool
    ) -> ProviderStatus:
        ours = [concern for concern in concerns if concern.cloud in (None, name)]
        try:
            provider = self.get(name)
            regions, is_named = [c.region for c in ours], any(c.cloud for c in ours)
            if ours and audit and isinstance(provider, SupportsAudit):
                async with asyncio.timeout(_AUDIT_SECONDS):
                    return await provider.audit(regions)
            if ours and isinstance(provider, SupportsSurvey):
                async with asyncio.timeout(_SURVEY_SECONDS):
                    await provider.survey(regions, is_named=is_named, afresh=afresh)
            async with asyncio.timeout(_CHECK_SECONDS):
                return await provider.check()
        except Exception as error:  # One broken provider must not hide the others.
            log.warning("Checking %s failed", name, exc_info=True)
            detail = f"its check failed: {str(error) or type(error).__name__}"
            return ProviderStatus(name=name, enabled=False, detail=detail)
