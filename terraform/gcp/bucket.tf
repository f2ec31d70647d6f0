resource "google_storage_bucket" "store" {
  name                        = "${var.project}-${var.name}"
  location                    = local.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"

  # A mistake can be undone for a week.
  soft_delete_policy {
    retention_duration_seconds = 7 * 86400
  }

  lifecycle_rule {
    action {
      type = "AbortIncompleteMultipartUpload"
    }

    condition {
      age = 2
    }
  }

  # In case nobody runs `farm gc`. Sources and runners are left to it: an old one may serve a new run.
  dynamic "lifecycle_rule" {
    for_each = var.retention_days[*]

    content {
      action {
        type = "Delete"
      }

      condition {
        age            = lifecycle_rule.value + 30
        matches_prefix = ["runs/", "results/"]
      }
    }
  }

  depends_on = [google_project_service.needed]
}
