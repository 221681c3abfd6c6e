# A typical job of 150 lines, with non-ASCII text: Grüße.

variable "image_tag" {
  type    = string
  default = "1.4.2"
}

variable "replicas" {
  type    = number
  default = 3

  validation {
    condition     = var.replicas > 0
    error_message = "There must be at least one."
  }
}

locals {
  domain = "shop.example.com"
  ports  = { http = 8080, metrics = 9100 }
  tags   = ["traefik.enable=true", "traefik.http.routers.shop.rule=Host(`${local.domain}`)"]
}

job "shop" {
  datacenters = ["dc1", "dc2"]
  type        = "service"
  priority    = 60

  meta {
    team = "Läden"
  }

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  update {
    max_parallel     = 1
    canary           = 1
    min_healthy_time = "20s"
    auto_revert      = true
  }

  group "web" {
    count = var.replicas

    spread {
      attribute = "${node.datacenter}"
    }

    network {
      mode = "bridge"

      dynamic "port" {
        for_each = local.ports
        labels   = [port.key]

        content {
          to = port.value
        }
      }
    }

    restart {
      attempts = 3
      interval = "10m"
      delay    = "15s"
      mode     = "delay"
    }

    service {
      name = "shop"
      port = "http"
      tags = local.tags

      check {
        type     = "http"
        path     = "/health"
        interval = "10s"
        timeout  = "2s"
      }
    }

    task "server" {
      driver = "docker"

      config {
        image = "shop/server:${var.image_tag}"
        ports = keys(local.ports)
        args  = ["-listen", ":${NOMAD_PORT_http}"]

        mount {
          type   = "volume"
          source = "uploads"
          target = "/srv/uploads"

          volume_options {
            no_copy = true
          }
        }
      }

      env {
        DOMAIN    = local.domain
        LOG_LEVEL = "info"
      }

      template {
        destination = "local/shop.conf"
        data        = <<-EOF
          # Größe
          {{ range service "database" }}
          database = {{ .Address }}:{{ .Port }}
          {{ end }}
        EOF
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }

    task "migrate" {
      driver = "docker"

      lifecycle {
        hook = "prestart"
      }

      config {
        image   = "shop/server:${var.image_tag}"
        command = "migrate"
      }
    }
  }

  group "mailer" {
    task "send" {
      driver       = "exec"
      kill_timeout = "20s"

      config {
        command = "/usr/bin/mailer"
        args    = [for queue in ["orders", "news"] : "-queue=${queue}"]
      }
    }
  }
}
