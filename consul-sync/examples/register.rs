//! Keeps a small web server registered in Consul, and prints its health until Ctrl-C.
//!
//! `cargo run -p drover-consul-sync --example register -- 127.0.0.1:8500`

use drover_consul_sync::{ConsulSync, HttpConsul, Owner};
use drover_model::job::CheckType;
use drover_model::{CheckInstance, Period, ServiceInstance, ServiceRegistry, Workload};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

async fn greet(mut socket: tokio::net::TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new(&mut socket).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    socket
        .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello")
        .await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("give the address of a Consul agent")?;
    let sync = ConsulSync::builder(HttpConsul::new(&address)?, Owner::new("demo", "demo-")).start();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();

    let mut open = CheckInstance::default();
    (open.id, open.address, open.port) = (format!("demo-open-{port}"), "127.0.0.1".into(), port);
    (open.check.kind, open.check.interval) = (Some(CheckType::Http), Period::from_secs(1));
    let mut web = ServiceInstance::default();
    (web.id, web.service.name) = ("demo-web".into(), "web".into());
    (web.address, web.port, web.checks) = ("127.0.0.1".into(), port, vec![open]);
    let mut workload = Workload::default();
    (workload.id, workload.services) = ("demo".into(), vec![web]);
    sync.register(workload).await?;
    sync.remove_orphans();

    let mut known = Vec::new();
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        known = tokio::select! {
            results = sync.check_results("demo", Some(&known)) => results,
            Ok((socket, _)) = listener.accept() => {
                tokio::spawn(greet(socket));
                continue;
            }
            _ = &mut interrupt => break,
        };
        println!("{}: {}", known[0].status, known[0].output);
    }
    sync.deregister("demo").await?;
    Ok(sync.flush().await?)
}
