pytest_plugins = ["servers", "moving"]
