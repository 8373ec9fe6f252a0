"""Measure how long threads wait for a CPU, under any scheduler."""
