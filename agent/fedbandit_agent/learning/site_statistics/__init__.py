"""What a site keeps beside its statistics, and never sends."""
