exports_files(["make_wheel.py"])
