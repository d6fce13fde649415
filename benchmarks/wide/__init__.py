"""Every feature through Python, the command line and the REPL, on made-up models that no other suite has."""
