"""Tables, migrations and connections: one code path for SQLite and PostgreSQL."""
