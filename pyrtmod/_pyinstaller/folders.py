"""Where PyInstaller is to look for hooks."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
