//! A cluster with a few functions, and job files for them.

use std::path::PathBuf;
use std::time::Duration;

use drover::{Cluster, ClusterBuilder, FnTask};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Echo {
    #[serde(default)]
    text: String,
}

pub(crate) fn builder() -> ClusterBuilder {
    Cluster::builder()
        .function("echo", async |task: FnTask<Echo>| {
            task.log(&task.config.text);
            Ok(())
        })
        .function("fail", async |_: FnTask| Err("out of luck".into()))
        .function("serve", async |task: FnTask| {
            task.stopped().await;
            Ok(())
        })
}

pub(crate) async fn start(builder: ClusterBuilder) -> Cluster {
    soon(builder.start()).await.unwrap()
}

fn job(id: &str, kind: &str, group: &str, driver: &str, task: &str) -> String {
    format!(
        "job {id:?} {{\ntype = {kind:?}\ngroup \"all\" {{\nrestart {{ attempts = 0 }}\n{group}\n\
         task \"main\" {{\ndriver = {driver:?}\n{task}\n}}\n}}\n}}"
    )
}

pub(crate) fn batch(id: &str, driver: &str, task: &str) -> String {
    job(id, "batch", "reschedule { attempts = 0 }", driver, task)
}

pub(crate) fn service(id: &str, driver: &str) -> String {
    // On a busy machine even a task that fails at once lives for 10 ms.
    let proof = if driver == "fail" { "1m" } else { "10ms" };
    let update = format!(
        "update {{\nmin_healthy_time = {proof:?}\nprogress_deadline = \"0s\"\nauto_revert = true\n}}"
    );
    job(id, "service", &update, driver, "")
}

/// The folder with the cluster's socket.
pub(crate) fn socket_folder(cluster: &Cluster) -> PathBuf {
    PathBuf::from(cluster.url().strip_prefix("unix://").unwrap()).parent().unwrap().to_owned()
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it never happened")
}
