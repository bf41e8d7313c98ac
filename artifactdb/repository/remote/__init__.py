"""The PostgreSQL tier, which a cluster's hosts share.

A local hit pays for `tier` and `urls`, so they import neither the driver nor SQLAlchemy. The other modules are
imported when the server is first asked. From the top down:

    entries, leases, syncing   the SQL
    heartbeat                  the process that renews a lease
    server                     transactions, set-up and upgrades
    link                       when to connect, hang up, and leave a server alone
    driver                     connections whose every wait is bounded
"""

from artifactdb.repository.remote.tier import RemoteRepository, RemoteStatus

__all__ = ["RemoteRepository", "RemoteStatus"]
