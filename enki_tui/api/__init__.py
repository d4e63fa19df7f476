"""The library: a thin facade over an Agent. There is one implementation, async; sync calls are a bridge to it."""
