"""The Helm chart, on a real cluster of its own."""
