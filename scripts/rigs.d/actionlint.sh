rig_actionlint() { conda_forge actionlint actionlint; }
