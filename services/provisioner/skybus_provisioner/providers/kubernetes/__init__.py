"""Kubernetes. A node is a pod, and a context is a region."""

from skybus_provisioner.providers.kubernetes.provider import KubernetesProvider

__all__ = ["KubernetesProvider"]
