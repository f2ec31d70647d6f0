"""What commands do with pools and stored runs besides building: gc, doctor, shell and logs."""
