"""One file a transformation: how it acts, its domain and unit, and its noise or its speed bound."""
