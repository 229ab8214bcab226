"""`ncc selftest`: small graphs for every form of stage that ncc emits, run on a stick and on the simulator."""
