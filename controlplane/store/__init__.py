"""Where objects live, and how actors read and write them."""
