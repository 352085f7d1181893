"""Modules, their contexts, and the supervisor that starts and stops them."""
