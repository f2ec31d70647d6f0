"""How the controller reaches a job. Nothing here can change what a job makes, so none of it is in a key."""
