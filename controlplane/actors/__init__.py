"""What every actor is built from: its context, a work queue, events, and supervision."""
