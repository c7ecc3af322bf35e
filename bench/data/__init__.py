"""In-memory types: cohorts, histories, endpoints, queries and risk sets."""
