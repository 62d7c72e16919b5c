"""For the commands whose work the server's own package does."""

import os
import sys
from typing import NoReturn


def hand_over(*arguments: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-P", "-m", "skybus_standalone", *arguments])
