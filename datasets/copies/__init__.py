"""Files that are one photograph, resized or compressed again."""
