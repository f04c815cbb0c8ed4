"""What every controller is built from."""
