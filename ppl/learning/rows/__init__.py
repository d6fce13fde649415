"""Cases with continuous columns, whose gaps are summed and integrated out row by row."""
