from opscope.cli.main import entry_point

entry_point()
