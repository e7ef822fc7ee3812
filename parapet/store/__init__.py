"""What outlives a process: reviews, session history and budgets, in SQLite or PostgreSQL.

`clock`, `location` and `review` are light. The other modules import SQLAlchemy, so import them on first need.
"""
