"""The programs in the agent's zipapp. Each imports only what it needs, so that it starts fast."""

import sys
from importlib import import_module

_HELPERS = {"clear": "clearing", "hold": "warden", "attach": "attaching"}


def main() -> None:
    import_module(f"skybus_agent.{_HELPERS.get(sys.argv[1], 'app')}").main()
