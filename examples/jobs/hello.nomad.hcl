# Two copies of a small web service. Run it with `cluster up examples/jobs/hello.nomad.hcl`.

variable "greeting" {
  default = "Hello"
}

job "hello" {
  group "web" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name     = "hello"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/health"
        interval = "5s"
        timeout  = "1s"
      }
    }

    update {
      min_healthy_time = "1s"
    }

    task "server" {
      driver = "raw_exec"

      # The `cluster` program carries a web server for this example.
      config {
        command = "${attr.drover.executable}"
        args    = ["demo-server", "${NOMAD_ADDR_http}", "${var.greeting} from ${NOMAD_ALLOC_NAME}"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
