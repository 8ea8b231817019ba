"""What judging costs: prices, the projection, the ledger and the cap."""
