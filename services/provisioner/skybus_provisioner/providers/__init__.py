"""Places where machines come from. Each is one package and one `skybus.providers` entry point."""
