from tests.system.conftest import _separate_services, bus, jobs, serve, skybus, traces

__all__ = ["_separate_services", "bus", "jobs", "serve", "skybus", "traces"]
