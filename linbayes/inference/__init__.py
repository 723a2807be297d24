"""What follows from a model: closed forms, modes, posterior draws and their storage."""
