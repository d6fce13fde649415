"""Compiled passes along chains and over forests."""
