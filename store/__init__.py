"""A node's database: tables, migrations and queries."""
