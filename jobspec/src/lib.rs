//! Reads Nomad job files, in HCL2 and JSON, and says where they are wrong.
