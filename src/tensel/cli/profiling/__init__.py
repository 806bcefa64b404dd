"""What `tensel profile` measures: each kernel's time and work, and the machine's limits."""
