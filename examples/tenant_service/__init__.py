"""An event log for several tenants, none of which can crowd out another: FastAPI, SQLAlchemy and an Engine.

    python -m examples.tenant_service
    curl -H 'X-Tenant: acme' http://127.0.0.1:8000/events --json '["signed up", "paid"]'
    curl -H 'X-Tenant: acme' http://127.0.0.1:8000/events
    curl -H 'X-Tenant: acme' http://127.0.0.1:8000/exports -X POST     # answers with the export's address

There are no accounts: anyone who can connect can act as any tenant.

tenants.py does the work, database.py stores it, web.py puts it on the network, and __main__.py runs the
server.
"""
