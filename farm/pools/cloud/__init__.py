"""One pool of rented machines. `farm.pools.ec2` and `farm.pools.gce` adapt it to their clouds."""
