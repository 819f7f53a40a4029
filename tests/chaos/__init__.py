"""Mixed turns under kills, outages and faults, checked against a ledger that headway never touches."""
