rig_powershell() { conda_forge powershell powershell; }
