"""The generators of tests/cases/data, which tools/make_cases.py runs."""
