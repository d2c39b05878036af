"""Reading named columns of a table in any format, as batches of text cells. `file.TableFile` is the way in."""
