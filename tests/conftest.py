import signal

pytest_plugins = ["servers", "moving"]

# A shell starts its background commands with SIGINT ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


# The modules that take over about 15 s, slowest first. Begun last, one would leave a core idle.
SLOW = """
    simulation crashes tree movers_faults cut_off brokers site_brokers failover movers publishing
    backup console operating transfer_protocols private_broker access chaos installed monitoring
    engine_days demo supervisor deploy new_day transfer_sftp doctor first_steps
""".split()  # noqa: SIM905


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(SLOW)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
