name        = "default-quota"
description = "What the team's namespaces may use together"

# One `limit` for each region. An amount of 0 is no limit, and -1 allows nothing.
limit {
  region = "global"

  region_limit {
    cpu        = 2500 # MHz
    cores      = 0
    memory     = 1000 # MiB
    memory_max = 1000

    # For devices and counted resources, 0 allows none.
    device "nvidia/gpu" {
      count = 1
    }
    custom = { licence = 2 }

    storage {
      variables = 1000 # MiB
    }
  }
}
