"""arraystash beside its peers: run with `make bench`."""
