"""A whole site on a virtual clock: the real nodes and stores, with no broker and no processes."""
