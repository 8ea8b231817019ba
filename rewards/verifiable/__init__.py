"""`--reward verifiable`: an answering model, paid by the key."""
