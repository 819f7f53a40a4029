"""The worker's side of the protocol for work, which `headway/_store/ledger/work.py` explains."""
