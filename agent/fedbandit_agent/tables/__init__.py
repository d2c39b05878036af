"""Reading a table's cells from a file or a data frame, as people save them."""
