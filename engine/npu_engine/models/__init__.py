"""Models written on the op set, and the checkpoints that fill them."""
