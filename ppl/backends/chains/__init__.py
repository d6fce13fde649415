"""Exact inference on chains of finite variables."""
