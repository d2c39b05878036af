"""What a site keeps of a decision, beside the ledger's own columns."""
