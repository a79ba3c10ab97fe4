import signal

pytest_plugins = ["servers", "moving"]

# A shell starts its background commands with SIGINT ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
