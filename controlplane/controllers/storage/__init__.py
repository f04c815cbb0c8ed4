"""The controllers of claims and volumes."""
