"""Objects from the files of `-f`: reading them, and applying them to a database."""
