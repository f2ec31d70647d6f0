exports_files(["core/public/version.h", "python/__init__.py"])
