"""This folder goes on `PYTHONPATH`, so every module in it can shadow one of the user's. Add none."""
