"""Put a policy's rules into the kernel, and explain which threads they catch."""
