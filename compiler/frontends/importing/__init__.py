"""What every frontend shares between reading its file and calling the recipes."""
