variable "release" { type = string }

job "web" {
  update {
    max_parallel     = 1
    min_healthy_time = "200ms"
  }

  group "web" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name = "web"
      port = "http"
      tags = [var.release]
    }

    task "server" {
      driver = "raw_exec"
      env { RELEASE = var.release }

      config {
        command = "sleep"
        args    = ["600"]
      }
    }
  }
}
