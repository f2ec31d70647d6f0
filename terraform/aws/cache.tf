locals {
  caches = var.cache == null ? 0 : 1
  # A fixed address keeps config.toml true when the server is replaced.
  cache_address = cidrhost(aws_subnet.workers[local.zones[0]].cidr_block, 10)
}

data "aws_ami" "debian" {
  count = local.caches

  owners      = [local.debian.owner]
  most_recent = true

  filter {
    name   = "name"
    values = [local.debian.name]
  }
}

resource "aws_security_group" "cache" {
  count = local.caches

  name        = "${var.name}-cache"
  description = "HTTP from workers"
  vpc_id      = aws_vpc.farm.id

  ingress {
    protocol        = "tcp"
    from_port       = module.common.cache_port
    to_port         = module.common.cache_port
    security_groups = [aws_security_group.workers.id]
  }

  # For Debian's packages and the server's image.
  dynamic "egress" {
    for_each = [80, 443]

    content {
      protocol    = "tcp"
      from_port   = egress.value
      to_port     = egress.value
      cidr_blocks = ["0.0.0.0/0"]
    }
  }
}

resource "aws_instance" "cache" {
  count = local.caches

  ami                         = data.aws_ami.debian[0].id
  instance_type               = var.cache.machine_type
  subnet_id                   = aws_subnet.workers[local.zones[0]].id
  private_ip                  = local.cache_address
  associate_public_ip_address = true
  vpc_security_group_ids      = [aws_security_group.cache[0].id]
  user_data                   = module.common.cache_script
  user_data_replace_on_change = true
  tags                        = { Name = "${var.name}-cache" }

  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  root_block_device {
    volume_type = "gp3"
    volume_size = module.common.cache_disk_gb
    encrypted   = true
  }

  lifecycle {
    # A new Debian image is no reason to empty the cache.
    ignore_changes = [ami]
  }

  depends_on = [aws_route.out]
}
