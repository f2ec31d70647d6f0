locals {
  caches    = var.cache == null ? 0 : 1
  cache_tag = "${var.name}-cache"
  # A fixed address keeps config.toml true when the server is replaced.
  cache_address = cidrhost(var.network_range, 10)
}

resource "google_compute_firewall" "cache" {
  count = local.caches

  name        = local.cache_tag
  network     = google_compute_network.farm.id
  source_tags = [local.worker_tag]
  target_tags = [local.cache_tag]

  allow {
    protocol = "tcp"
    ports    = [module.common.cache_port]
  }
}

resource "google_compute_instance" "cache" {
  count = local.caches

  name                      = local.cache_tag
  zone                      = var.zones[0]
  machine_type              = var.cache.machine_type
  tags                      = [local.cache_tag]
  metadata                  = { block-project-ssh-keys = "TRUE" }
  metadata_startup_script   = module.common.cache_script
  allow_stopping_for_update = true

  boot_disk {
    initialize_params {
      image = local.debian
      type  = "pd-balanced"
      size  = module.common.cache_disk_gb
    }
  }

  network_interface {
    subnetwork = google_compute_subnetwork.workers.id
    network_ip = local.cache_address

    # For Debian's packages and the server's image. No rule admits anything at this address.
    access_config {}
  }
}
