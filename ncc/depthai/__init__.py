"""What an OAK camera's library takes: superblobs, NN Archives, and the settings of its nodes."""
