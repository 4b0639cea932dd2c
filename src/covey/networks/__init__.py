"""Dense, recurrent and convolutional networks, and parameter sharing."""
