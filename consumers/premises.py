"""What the master's node needs from the process around it. As it is here, it has no broker."""

from ..schema.errors import RefusedError
from ..schema.views import Credentials


class Premises:
    shares_store = False  # another master could take over
    took_over = False  # from the other one
    giving_way = False  # to the other one

    def is_provisioned(self) -> bool:
        """Whether the broker has the newest users. Raises if it cannot get them."""
        return True

    def publisher_login(self, name: str, password: str) -> Credentials:
        raise RefusedError("publishers need a broker")

    def switch_over(self) -> str:
        """Give way to the other master once this turn is committed, and name it."""
        raise RefusedError("there is no backup master; give the root domain a `backup`")
