"""The controllers that hand out credentials. They need a data folder's keys, so only a daemon runs them."""
