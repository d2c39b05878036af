"""The database: its schema and migrations, loading and saving, and exports."""
