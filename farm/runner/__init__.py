"""The program that runs a job inside its sandbox.

It travels with the job as a zip file and runs on the image's own Python, so it keeps to the standard
library of Python 3.6 and imports nothing from the rest of the farm.
"""
