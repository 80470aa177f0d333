"""Devices, their threads and random states, compiled loops, and the cluster's signals."""
