"""A compiler and runtime for Intel Movidius Myriad chips."""
