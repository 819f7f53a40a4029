"""Mixed turns under kills, outages and faults, checked against a journal that headway never touches."""
