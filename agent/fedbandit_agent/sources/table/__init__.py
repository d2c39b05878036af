"""The `table` source: a real log of rewards by site and arm, in CSV, TSV, JSON Lines or Parquet."""
