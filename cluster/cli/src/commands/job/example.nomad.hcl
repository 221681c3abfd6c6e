# Check this file with `cluster job validate`, and run it with `cluster job run`.
job "example" {
  # A service is kept running. Other types are batch, system and sysbatch.
  type = "service"

  # The tasks of a group run together on one node.
  group "clock" {
    count = 1

    # A new version replaces one copy at a time, and goes back if it does not stay healthy.
    update {
      max_parallel     = 1
      min_healthy_time = "3s"
      auto_revert      = true
    }

    task "tick" {
      # This driver runs a program of the node, with no isolation.
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while date; do sleep 5; done"]
      }

      # What the scheduler sets aside for it, in MHz and MiB.
      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
