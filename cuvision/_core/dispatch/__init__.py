"""How a public op is described, and how a call reaches its device."""
