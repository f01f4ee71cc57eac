"""What an index holds for each item: vectors, ids, blocks of codes; and filters on them."""
