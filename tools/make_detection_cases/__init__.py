"""The means to write tests/cases/detection again."""
