"""HTTP/1.1 and its sockets. Nothing here knows of objects."""
