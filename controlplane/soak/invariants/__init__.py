"""What must hold. It is worked out from raw objects, with none of the code that it checks."""
