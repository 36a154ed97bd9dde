"""From LIDAR sweeps, real or simulated, to the points of each object."""
