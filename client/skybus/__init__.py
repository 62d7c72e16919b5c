"""The Skybus SDK. Start with `Client` and `Task`."""

from typing import TYPE_CHECKING

__all__ = [
    "AccessError",
    "Alert",
    "AlertDestination",
    "AlertTest",
    "Alerts",
    "Audit",
    "AuditEntry",
    "Autostop",
    "BadRow",
    "Bucket",
    "Budget",
    "BudgetUse",
    "Budgets",
    "Bundle",
    "Candidate",
    "Capacity",
    "Catalog",
    "Client",
    "Cluster",
    "ClusterHistory",
    "Configuration",
    "ConflictError",
    "CostAmounts",
    "CostReport",
    "CostRow",
    "Costs",
    "DeadLetter",
    "Diagnostics",
    "Endpoint",
    "Event",
    "EventStream",
    "Events",
    "EventsMissedError",
    "Filters",
    "GpuCapacity",
    "GpuRow",
    "GraphStep",
    "Health",
    "Host",
    "IncompatibleError",
    "InvalidRequestError",
    "InvalidTaskError",
    "IssuedToken",
    "Job",
    "JobFilters",
    "JobGraph",
    "JobNotFoundError",
    "JobPlan",
    "JobSummary",
    "KeyRotation",
    "LaunchPlan",
    "LocalFileError",
    "LogChunk",
    "LogGap",
    "LogHit",
    "LogSearch",
    "LogStream",
    "Machine",
    "ManagedJob",
    "ManagedJobs",
    "ManagedTask",
    "MatrixAxis",
    "Node",
    "NotFoundError",
    "OpenedDeadLetter",
    "OverBudgetError",
    "Overrides",
    "PassedOver",
    "PlaceUse",
    "Plan",
    "PolicyError",
    "Pool",
    "PoolPlan",
    "PoolScaling",
    "Pools",
    "PriceList",
    "PriceReport",
    "PriceSource",
    "Progress",
    "Provider",
    "ProviderPart",
    "ProvisionError",
    "RateLimitedError",
    "Replica",
    "Request",
    "RequestCancelledError",
    "SavedFile",
    "Schedule",
    "Secret",
    "Secrets",
    "ServerInfo",
    "Service",
    "ServiceFailedError",
    "ServiceHistory",
    "ServiceHistoryPoint",
    "ServicePlan",
    "ServiceScaling",
    "ServiceTraffic",
    "ServiceUpdate",
    "Services",
    "Setting",
    "SettingSource",
    "Sim",
    "SimInstance",
    "SkybusError",
    "Span",
    "Storage",
    "Stray",
    "Strays",
    "SubscriberAccess",
    "Task",
    "TaskAttempt",
    "TaskCounts",
    "TaskHistory",
    "TaskLogStream",
    "TaskPlan",
    "TaskTry",
    "TaskWait",
    "Timeline",
    "Token",
    "Tokens",
    "Trace",
    "TracePhase",
    "Try",
    "Tunnel",
    "UnavailableError",
    "Usage",
    "UsePoint",
    "User",
    "Users",
    "UtilisationHistory",
    "Validation",
    "Volume",
    "VolumePlan",
    "VolumeSettings",
    "Volumes",
    "WaitTimeoutError",
    "Worker",
    "Workspace",
    "Workspaces",
    "validate",
]

if TYPE_CHECKING:
    from skybus._alerts import Alert, AlertDestination, Alerts, AlertTest
    from skybus._audit import Audit, AuditEntry
    from skybus._buckets import Bucket, Storage
    from skybus._budgets import Budget, Budgets, BudgetUse
    from skybus._catalog import BadRow, Catalog, PriceList, PriceReport
    from skybus._client import Client
    from skybus._configuration import Configuration, Setting, SettingSource
    from skybus._costs import CostAmounts, CostReport, CostRow, Costs
    from skybus._diagnostics import (
        Bundle,
        DeadLetter,
        Diagnostics,
        Health,
        OpenedDeadLetter,
        Span,
        Trace,
        TracePhase,
    )
    from skybus._errors import (
        AccessError,
        ConflictError,
        EventsMissedError,
        IncompatibleError,
        InvalidRequestError,
        InvalidTaskError,
        JobNotFoundError,
        LocalFileError,
        NotFoundError,
        OverBudgetError,
        PolicyError,
        ProvisionError,
        RateLimitedError,
        RequestCancelledError,
        ServiceFailedError,
        SkybusError,
        UnavailableError,
        WaitTimeoutError,
    )
    from skybus._events import Event, Events, EventStream, SubscriberAccess
    from skybus._filters import Filters
    from skybus._history import ClusterHistory, Try, Usage
    from skybus._job_views import GraphStep, JobGraph, MatrixAxis, TaskTry, TaskWait, Timeline
    from skybus._log_search import LogHit, LogSearch
    from skybus._logs import LogStream
    from skybus._managed import (
        JobSummary,
        ManagedJob,
        ManagedTask,
        Pool,
        PoolScaling,
        SavedFile,
        Schedule,
        TaskAttempt,
        TaskCounts,
        TaskHistory,
        Worker,
    )
    from skybus._managed_jobs import JobFilters, ManagedJobs
    from skybus._plans import (
        Candidate,
        GpuRow,
        JobPlan,
        LaunchPlan,
        PassedOver,
        Plan,
        PoolPlan,
        PriceSource,
        ServicePlan,
        TaskPlan,
    )
    from skybus._pools import Pools
    from skybus._requests import Request
    from skybus._resources import (
        Autostop,
        Cluster,
        Endpoint,
        Host,
        Job,
        Machine,
        Node,
        Progress,
        Provider,
        ProviderPart,
        ServerInfo,
    )
    from skybus._secrets import KeyRotation, Secret, Secrets
    from skybus._serve import Services
    from skybus._services import (
        Replica,
        Service,
        ServiceHistory,
        ServiceHistoryPoint,
        ServiceScaling,
        ServiceTraffic,
        ServiceUpdate,
    )
    from skybus._sim import Sim, SimInstance
    from skybus._strays import Stray, Strays
    from skybus._streams import LogChunk, LogGap
    from skybus._task import Overrides, Task
    from skybus._task_logs import TaskLogStream
    from skybus._tunnel import Tunnel
    from skybus._use import Capacity, GpuCapacity, PlaceUse, UsePoint, UtilisationHistory
    from skybus._users import IssuedToken, Token, Tokens, User, Users
    from skybus._validation import Validation, validate
    from skybus._volumes import Volume, VolumePlan, Volumes, VolumeSettings
    from skybus._workspaces import Workspace, Workspaces
else:
    _MODULES = (
        *("_errors", "_resources", "_task", "_managed", "_requests", "_streams", "_logs"),
        *("_client", "_task_logs", "_managed_jobs", "_pools", "_services", "_serve"),
        *("_volumes", "_filters", "_job_views", "_use"),
        *("_plans", "_catalog", "_history", "_sim", "_strays", "_validation"),
        *("_log_search", "_costs", "_buckets", "_budgets", "_events", "_alerts", "_diagnostics"),
        "_secrets",
        *("_users", "_workspaces", "_audit", "_configuration", "_tunnel"),
    )

    def __getattr__(name):
        # Names load on first use, so that the command starts fast and can catch an early Ctrl-C.
        if name in __all__:
            from importlib import import_module

            for module in _MODULES:
                if found := getattr(import_module(f"skybus.{module}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'skybus' has no attribute {name!r}")

    def __dir__():
        return list(__all__)
