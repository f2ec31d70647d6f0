"""Which job runs on which machine, and when. Events go in and actions come out, with no clock."""
