"""The parameters of Markov fields, whose likelihood is divided by the total over all nodes."""
