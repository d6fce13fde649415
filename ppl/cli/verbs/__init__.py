"""A module for each command, whose `add_command` declares its arguments."""
