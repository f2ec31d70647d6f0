rig_minio() { conda_forge minio minio-server; }
