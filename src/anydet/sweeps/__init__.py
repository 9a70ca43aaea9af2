"""Hydra's multirun, with a process per trial and a ledger that outlasts interruptions."""
