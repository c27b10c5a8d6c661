"""Pages and the server. They show what `core` and `bench` decide."""
