"""Above the contract: the command line, recordings, the contract suite and probes."""
