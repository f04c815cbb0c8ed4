"""The file of `--config`: `settings` has its classes, `reader` fills them, and `loading` checks them."""
