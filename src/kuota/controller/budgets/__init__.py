"""Counts what each queue uses, and enforces budgets."""
