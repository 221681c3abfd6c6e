job "hello" {
  type = "batch"

  group "greeters" {
    count = 3

    task "greet" {
      driver = "greet"
    }
  }
}
