# Add this pool with `cluster node pool apply`. Nodes and jobs join it with `node_pool = "example"`.
node_pool "example" {
  description = "An example"

  meta {
    team = "research"
  }

  # What all allocations on its nodes may take together, such as floating licences.
  # A task asks with `resources { custom = { licence = 2 } }`.
  custom_resources = { licence = 10 }
}
