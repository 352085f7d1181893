"""The service of whole_service: one FastAPI application, and two ways to make it steady."""
