"""The lark grammar of the language."""
