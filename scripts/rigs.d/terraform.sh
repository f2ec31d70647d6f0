rig_terraform() { conda_forge terraform terraform terraform-provider-aws terraform-provider-google tflint; }
