from pathlib import Path

from docs.generator import api, cli, clouds, events, settings, task_file

DOCS = Path(__file__).parents[1]
PAGES = {
    "reference/task-file.md": task_file.page,
    "reference/cli.md": cli.page,
    "reference/api.md": api.page,
    "reference/events.md": events.page,
    "reference/settings.md": settings.page,
    "clouds.md": clouds.page,
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
