"""Read the user's arguments, and refuse bad ones by name."""
