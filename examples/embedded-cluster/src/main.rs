//! A cluster inside an application, whose driver is a closure.

use drover::{Cluster, FnTask};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let greet = async |task: FnTask| {
        println!("hello from {}", task.env["NOMAD_ALLOC_NAME"]);
        Ok(())
    };
    let cluster = Cluster::builder().function("greet", greet).start().await?;
    let job = cluster.submit(include_str!("hello.nomad.hcl")).await?;
    cluster.wait(&job).await?;
    Ok(cluster.shutdown().await?)
}
