"""Brings the store named on standard input up to date."""

import os
import sys
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from ..schema.errors import DaybreakError
from .database import connect, explain, migrate

if __name__ == "__main__":
    name = os.fsdecode(sys.stdin.buffer.read())
    try:
        migrate(connect(name if name.startswith("postgres") else Path(name), writer=True))
    except DBAPIError as error:
        sys.exit(str(explain(error)))
    except DaybreakError as error:
        sys.exit(str(error))
