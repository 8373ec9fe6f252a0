"""NCCL's topology file: which one is in effect, and what NCCL makes of it."""
