"""Shared data types, interfaces and utilities."""
